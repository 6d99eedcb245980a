"""Fetches from a tiny archive on disk, through the real apt and mmdebstrap."""

import hashlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError
from emutrace.provision.fetch import fetch_sysroot

ARCH = by_name("riscv64")
FETCH = [sys.executable, "-m", "emutrace", "fetch", "sysroot", "--arch", "riscv64"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    index = []
    for name in ("libc6", "libstdc++6", "one", "two"):
        source, package = folder / name, folder / f"{name}.deb"
        for part in ("DEBIAN", "usr/lib", "usr/share/empty", "tmp"):
            (source / part).mkdir(parents=True)
        (source / "usr/lib" / name).write_text(name)
        (source / "usr/lib" / f"{name}.link").symlink_to(f"/lib/{name}")
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n"
        (source / "DEBIAN/control").write_text(control)
        subprocess.run(["dpkg-deb", "--build", source, package], check=True, capture_output=True)
        data = package.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        index.append(f"{control}Filename: {package.name}\nSize: {len(data)}\nSHA256: {digest}\n")
    (folder / "Packages").write_text("\n".join(index))
    return f"deb [trusted=yes] copy://{folder} ./"


@pytest.fixture(autouse=True)
def mirror(archive, monkeypatch):
    monkeypatch.setenv("EMUTRACE_MIRROR", archive)


def hidden_trees(cache):
    return list(cache.glob(".sysroot-riscv64.*"))


def test_the_tree_works_without_a_chroot():
    root = fetch_sysroot(ARCH)
    assert (root / "lib/libc6.link").read_text() == "libc6"
    assert sorted(path.name for path in root.glob("[!.]*")) == ["etc", "lib", "usr"]
    assert (root / "etc/ld.so.cache").read_bytes() == b""
    assert not (root / "usr/share").exists()


def test_packages_add_up_and_a_running_guest_keeps_its_files():
    first = fetch_sysroot(ARCH, ["one"]).resolve()
    root = fetch_sysroot(ARCH, ["two"])
    assert (root / "lib/one").exists() and (root / "lib/two").exists()
    assert (first / "lib/one").exists()


def test_what_is_there_needs_no_tools(monkeypatch):
    root = fetch_sysroot(ARCH, ["one"])
    monkeypatch.setenv("PATH", "")
    assert fetch_sysroot(ARCH, remark=pytest.fail) == root
    with pytest.raises(EmutraceError, match="can't fetch: install a C library for riscv64"):
        fetch_sysroot(ARCH, ["two"])


def test_a_failure_leaves_the_earlier_tree(cache):
    root = fetch_sysroot(ARCH)
    with pytest.raises(EmutraceError, match=r"package absent.*check the package's name"):
        fetch_sysroot(ARCH, ["absent"])
    assert hidden_trees(cache) == [root.resolve().parent]
    assert (root / "lib/libc6").exists()


def test_fetches_at_the_same_time_download_once(cache):
    fetches = [
        subprocess.Popen(FETCH, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    outputs, remarks = zip(*(fetch.communicate() for fetch in fetches), strict=True)
    assert set(outputs) == {f"{cache}/sysroot-riscv64\n"}
    assert "".join(remarks).count("fetching") == 1


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_an_interrupted_fetch_publishes_nothing_and_the_next_tidies_up(number, cache):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        stalled = f"deb http://127.0.0.1:{silent.getsockname()[1]} ./"
        fetch = subprocess.Popen(
            FETCH,
            env={**os.environ, "EMUTRACE_MIRROR": stalled, "no_proxy": "127.0.0.1"},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        with silent.accept()[0]:
            fetch.send_signal(number)
            assert fetch.wait() in (130, -signal.SIGKILL)
            assert number == signal.SIGKILL or not hidden_trees(cache)
    assert not os.path.lexists(cache / "sysroot-riscv64")
    root = fetch_sysroot(ARCH)
    assert hidden_trees(cache) == [root.resolve().parent]


@pytest.mark.parametrize(
    ("folder", "arguments", "message"),
    [
        ("cache", ["--arch", "vax"], "unknown architecture"),
        ("cache", ["--with", "one"], "--with needs --arch"),
        ("cache", ["--arch", "rv64", "--with", "./a.deb"], "no Debian package name"),
        ("file/cache", ["--arch", "rv64"], "set EMUTRACE_CACHE to a writable folder"),
        ("a:b", ["--arch", "rv64"], "set EMUTRACE_CACHE to another folder"),
    ],
)
def test_bad_input(folder, arguments, message, cli, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("EMUTRACE_CACHE", folder)
    result = cli("fetch", "sysroot", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr.splitlines()[-1]
