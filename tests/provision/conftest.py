import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from emutrace.arch import ALL, by_name
from emutrace.base.cache import cache_folder
from emutrace.provision.qemu.search import find_qemu

HELLO = '#include <stdio.h>\nint main(void) { puts("hello"); return 0; }\n'
CHECKOUT = Path(__file__).parents[2]
USERS_CACHE = cache_folder()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and none of the developer's settings."""
    chosen = [
        f"EMUTRACE_QEMU_{kind}{arch.name.upper()}" for kind in ("", "SYSTEM_") for arch in ALL
    ]
    for name in ("QEMU_LD_PREFIX", "LD_LIBRARY_PATH", *chosen):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def shared_cache(cache, monkeypatch):
    """The developer's own cache, so that kernels and emulators are downloaded only once."""
    monkeypatch.setenv("EMUTRACE_CACHE", str(USERS_CACHE))
    return USERS_CACHE


@pytest.fixture
def compile_c(tmp_path):
    def build(arch, name, *flags, source=HELLO):
        output = tmp_path / name
        output.parent.mkdir(parents=True, exist_ok=True)
        command = [f"{arch.triplet}-gcc", "-xc", "-", "-xnone", "-o", output, *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return output

    return build


@pytest.fixture
def script(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def static_qemu(script):
    """Answers as the statically linked emulators of Debian 13 do."""
    return lambda name: script(
        name, "#!/bin/sh\necho \"qemu: unknown option 'plugin'\" >&2\nexit 1"
    )


@pytest.fixture
def real_qemu(script):
    """Starts one that loads plugins. On Debian 13 that is the fetched one, with its loader."""

    def write(name, guest="aarch64"):
        return script(name, f'#!/bin/sh\nexec {shlex.join(find_qemu(by_name(guest)).command)} "$@"')

    return write


@pytest.fixture
def cli():
    def run(*arguments):
        command = [sys.executable, "-m", "emutrace", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run
