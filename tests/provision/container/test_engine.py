"""Images from a real Docker engine of the tests' own, which pulls from a registry on loopback."""

import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import docker
import pytest

from emutrace.base.errors import EmutraceError
from emutrace.provision.container import EntryKind, open_image
from tests.support.images import Layout, file, folder, hard_link, program, saved, symlink, tar

DOCKERD = """
    dockerd --bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false
    --storage-driver=vfs --config-file={0}/daemon.json --data-root={0}/data --exec-root={0}/exec
    --pidfile={0}/pid --host=unix://{0}/socket
"""
# With a /run of its own, it neither finds the containerd of the host nor leaves anything there.
PRIVATELY = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run && exec "$@"', "sh")
ADDED_BY_DOCKER = ("/.dockerenv", "/dev", "/etc", "/proc", "/sys")


@pytest.fixture(scope="module")
def dockerd():
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("only root can start a Docker engine")
    home = Path(tempfile.mkdtemp(prefix="dockerd"))  # A socket's path has to be short.
    (home / "daemon.json").write_text(json.dumps({"deprecated-key-path": str(home / "key")}))
    command = [*PRIVATELY, *DOCKERD.format(home).split()]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, stderr=log, env={"PATH": "/usr/sbin:/usr/bin"})
    try:
        while not answers(f"unix://{home}/socket"):
            assert process.poll() is None, (home / "log").read_text()
            time.sleep(0.1)
        yield f"unix://{home}/socket"
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(home)


def answers(address):
    with suppress(docker.errors.DockerException), closing(docker.APIClient(address)):
        return True
    return False


@pytest.fixture
def engine(dockerd, cache, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", dockerd)
    with closing(docker.APIClient(dockerd, timeout=300)) as client:
        yield client


@pytest.fixture
def registry():
    """Serves an index for two architectures as ADDRESS/both, and gives ADDRESS."""
    layout = Layout()
    platforms = ("linux/amd64", "linux/arm64")
    top = layout.index(*(layout.image(tar(file("p", p.encode())), platform=p) for p in platforms))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2].replace("latest", top["digest"])
            body = layout.blobs.get(f"blobs/{name.replace(':', '/')}") if name else b"{}"
            if body is None or not (self.path == "/v2/" or self.path.startswith("/v2/both/")):
                return self.send_error(404)
            self.send_response(200)
            if "/manifests/" in self.path:
                self.send_header("Content-Type", json.loads(body)["mediaType"])
                self.send_header("Docker-Content-Digest", name)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def load(engine, *layers, **options):
    steps = list(engine.load_image(Path(saved(*layers, **options)).read_bytes()))
    assert not any("error" in step for step in steps), steps


def test_layers_add_up_to_what_docker_exports(engine):
    lower = tar(
        *map(folder, ("a", "a/b", "opaque", "usr", "usr/lib", "turns")),
        *(file(name, name.encode()) for name in ("a/b/gone", "a/kept", "opaque/old", "turns/x")),
        file("usr/su", b"su", 0o4711, uid=3, gid=4),
        symlink("lib", "/usr/lib"),
    )
    upper = tar(
        *(folder("a", 0o500, uid=7), file("a/.wh.b"), file("turns", b"file")),
        *(folder("opaque"), file("opaque/new"), file("opaque/.wh..wh..opq")),
        *(file("one", b"1"), hard_link("two", "one")),
    )
    load(engine, lower, upper, tag="layered:1", platform="linux/amd64", Cmd=["none"])
    image = open_image("layered:1")
    assert image.digest == engine.inspect_image("layered:1")["Id"]

    container = engine.create_container("layered:1", network_disabled=True)
    with tarfile.open(fileobj=io.BytesIO(b"".join(engine.export(container)))) as exported:
        expected = {
            f"/{m.name}": (m.mode & 0o7777, m.uid, m.gid, contents(exported, m))
            for m in exported
            if not f"/{m.name}".startswith(ADDED_BY_DOCKER)
        }
    held = {
        EntryKind.FOLDER: lambda entry: None,
        EntryKind.SYMLINK: lambda entry: entry.target,
        EntryKind.FILE: lambda entry: image.locate(entry.path).read_bytes(),
    }
    _, *entries = image.entries()
    assert {e.path: (e.mode, e.uid, e.gid, held[e.kind](e)) for e in entries} == expected


def contents(archive, member):
    if member.issym():
        return member.linkname
    return None if member.isdir() else archive.extractfile(member).read()


def test_a_named_image_runs_and_is_copied_once(engine, run, build):
    fib = build("fib.c", "aarch64", "-O1", "-static")
    load(engine, tar(program("fib", fib)), tag="ci/fib:1", Cmd=["/fib"])
    first, second = run("-q", "--image", "ci/fib:1"), run("-q", "--image", "ci/fib:1")
    assert (first.returncode, second.returncode, second.stderr) == (0, 0, "")
    assert "copying the image" in first.stderr

    load(engine, tar(file("rebuilt")), tag="ci/fib:1")
    assert open_image("ci/fib:1").locate("rebuilt").exists()


def test_an_image_is_pulled_for_the_architecture_if_need_be(engine, registry):
    for arch, is_pulled in (("arm64", True), ("arm64", False), ("amd64", True)):
        steps = []
        image = open_image(f"{registry}/both", arch, steps.append)
        assert image.locate("p").read_text() == f"linux/{arch}"
        assert (f"pulling {registry}/both for linux/{arch}" in steps) == is_pulled


def test_a_failed_pull_gives_the_engines_reason(engine, registry):
    with pytest.raises(EmutraceError, match=r"could not pull it \(.*no matching manifest.*s390x"):
        open_image(f"{registry}/both", "s390x")
    with pytest.raises(EmutraceError, match=r"^[^\n]*lacks it, and could not pull it[^\n]*$"):
        open_image(f"{registry}/absent")
