"""Builds from a tiny stand-in for QEMU's source, with the real tar, meson and ninja."""

import hashlib
import json
import shlex
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError
from emutrace.provision.qemu import build_tools
from emutrace.provision.qemu import source as qemu_source
from emutrace.provision.qemu.build import REPLACED, build_qemu
from emutrace.provision.qemu.search import built_qemu, find_qemu

AARCH64, RISCV64 = by_name("aarch64"), by_name("riscv64")
# It finds meson as QEMU's does, and each emulator is a copy of a script.
CONFIGURE = """set -e
for option; do case $option in
    --python=*) python=${option#*=} ;;
    --target-list=*) targets=$(echo "${option#*=}" | sed 's/-linux-user,*/ /g') ;;
esac; done
source=$(dirname "$0")
"$("$python" "$source/python/scripts/mkvenv.py" create pyvenv)" -c ''
pyvenv/bin/meson --version
printf 'rule copy\\n  command = STEP cp $in $out\\n' >build.ninja
for each in $targets; do echo "build qemu-$each: copy $source/qemu-$each" >>build.ninja; done
"""


@pytest.fixture
def source(script, real_qemu, tmp_path):
    def pack(step=""):
        script("qemu-1/configure", CONFIGURE.replace("STEP", step))
        for name in REPLACED:
            script(f"qemu-1/{name}", "this would fail")
        for arch in (AARCH64, RISCV64):
            real_qemu(f"qemu-1/qemu-{arch.qemu}", arch.name)
        with tarfile.open(qemu_source.RELEASE, "w:xz") as archive:
            archive.add("qemu-1")
        return tmp_path / qemu_source.RELEASE

    return pack


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """Stands for QEMU's, and serves the test's folder."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as it:
        monkeypatch.setenv("EMUTRACE_QEMU_MIRROR", f"http://127.0.0.1:{it.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=it.serve_forever, args=[0.01]).start()
        yield
        it.shutdown()


@pytest.fixture
def without_apt(script, tmp_path, monkeypatch):
    """Only these tools are on PATH, and pkg-config knows every library."""

    def keep(*missing):
        script("bin/pkg-config", "#!/bin/sh")
        for name in {"cc", "cp", "dirname", "sed", "sh", "sleep", *build_tools.PROGRAMS}:
            if name not in (*missing, "pkg-config"):
                Path("bin", name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    return keep


def leftovers(cache):
    return [each.name for each in cache.glob("*qemu-built*") if not each.name.endswith("-lock")]


def test_the_release_is_downloaded_only_if_its_digest_fits(source, without_apt, cache, monkeypatch):
    archive = source()
    without_apt()
    with pytest.raises(EmutraceError, match=r"is not the release .*--source"):
        build_qemu([AARCH64])
    assert not leftovers(cache)
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    monkeypatch.setattr(qemu_source, "RELEASE_SHA256", digest)
    steps = []
    build_qemu([AARCH64], remark=steps.append)
    assert steps[-1] == "compiling: 100%"
    assert find_qemu(AARCH64).path == built_qemu(AARCH64)  # There is no other.

    archive.unlink()
    build_qemu([AARCH64], remark=pytest.fail)
    with pytest.raises(EmutraceError, match=r"failed \(File not found\): check the network"):
        build_qemu([RISCV64])
    assert built_qemu(AARCH64).exists()


def test_builds_add_up_and_do_not_become_the_default(
    source, without_apt, cli, tmp_path, monkeypatch
):
    archive, usual = source(), find_qemu(AARCH64).path
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "a cache: mine"))
    without_apt()
    for arch in (AARCH64, RISCV64):
        result = cli("fetch", "qemu", "--build", "--arch", arch.name, "--source", archive.name)
        assert result.stdout == f"{built_qemu(arch)}\n", result.stderr
    monkeypatch.setenv("PATH", str(usual.parent))
    (row,) = json.loads(cli("doctor", "--json", "--arch", "aarch64").stdout)["architectures"]
    assert row["qemu"]["path"] == str(usual)
    assert row["built_qemu"]["path"] == str(built_qemu(AARCH64))


def test_missing_tools_are_named_together(without_apt, script):
    without_apt("cc", "ninja")
    script("bin/pkg-config", '#!/bin/sh\n[ "$2" = zlib ]')
    with pytest.raises(EmutraceError, match=r"needs a C compiler, ninja, the headers of glib-2.0:"):
        build_qemu([AARCH64])


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ('echo a.c: "error:" no; exit 1;', r"compiling QEMU failed \(a.c: error: no\)"),
        ("cp /bin/true $out; exit;", "the new qemu-aarch64 did not load the plugin"),
    ],
)
def test_a_failed_build_says_why_and_leaves_nothing(step, complaint, source, without_apt, cache):
    archive = source(step)
    without_apt()
    with pytest.raises(EmutraceError, match=complaint):
        build_qemu([AARCH64], archive)
    assert not leftovers(cache)


def test_other_files_are_refused(script, without_apt):
    without_apt()
    with tarfile.open("other.tar", "w") as archive:
        archive.add(script("text", "words " * 200), "other/text")
    for name, complaint in (("other.tar", "not the source of"), ("text", "look like a tar")):
        with pytest.raises(EmutraceError, match=complaint):
            build_qemu([AARCH64], Path(name))


def test_an_interrupted_build_ends_its_compilers(source, without_apt, cache, tmp_path):
    pipe = tmp_path / "pipe"
    subprocess.run(["mkfifo", pipe], check=True)
    archive = source(f"cp $in $out; sleep 600 >{shlex.quote(str(pipe))};")
    without_apt()
    command = ["fetch", "qemu", "--build", "--arch", "aarch64", "--source", archive]
    with subprocess.Popen([sys.executable, "-m", "emutrace", *command]) as build, pipe.open() as it:
        build.send_signal(signal.SIGTERM)
        assert it.read() == ""
    assert build.returncode == 130
    assert not leftovers(cache)
