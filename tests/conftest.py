import fcntl
import os
import shutil
import signal
import subprocess
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

import emutrace
from emutrace import arch
from emutrace.arch import VM_ARCHES
from emutrace.provision.kernels import fetch_busybox, fetch_kernel
from emutrace.provision.trees import qemu_tree
from tests.support import CHECKOUT, PROGRAMS
from tests.support.replays import replaying_every_run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job starts with it ignored, and would pass that on to what the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Where Debian's own qemu-user loads no plugins, a test with an empty cache still needs this one.
os.environ["PATH"] += f"{os.pathsep}{qemu_tree() / 'usr/bin'}"

NEW_QEMU = "qemu-execve-aarch64"


def pytest_addoption(parser):
    parser.addoption("--replay", action="store_true", help="Treat every test as `replayed`.")


def pytest_configure(config):
    config.addinivalue_line("markers", "replayed: each `run` is a `record`, and is then replayed")
    config.addinivalue_line("markers", "unreplayed: it is about what only `run` does")


@pytest.fixture(autouse=True)
def _replayed(request):
    marked = request.node.get_closest_marker
    is_replayed = marked("replayed") or (request.config.option.replay and not marked("unreplayed"))
    with replaying_every_run() if is_replayed else nullcontext():
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT), prepend=os.pathsep)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Compile a file of tests/programs once: build("fib.c", "aarch64", "-O2", compiler="clang")."""

    @cache
    def compile_once(source, guest="x86_64", *flags, compiler="gcc"):
        triplet, is_cpp = arch.by_name(guest).triplet, source.endswith(".cc")
        command = {
            "gcc": [f"{triplet}-{'g++' if is_cpp else 'gcc'}"],
            "clang": ["clang++" if is_cpp else "clang", f"--target={triplet}"],
        }[compiler]
        output = tmp_path_factory.mktemp(guest) / Path(source).stem
        subprocess.run([*command, "-g", PROGRAMS / source, "-o", output, *flags], check=True)
        return output

    return compile_once


@pytest.fixture(scope="session")
def counting_plugin(tmp_path_factory):
    plugin = tmp_path_factory.mktemp("oracle") / "count.so"
    source = CHECKOUT / "tests/support/count_instructions.c"
    flags = ["-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{CHECKOUT / 'plugins'}"]
    subprocess.run(["gcc", *flags, source, "-o", plugin], check=True)
    return plugin


@pytest.fixture
def trace(tmp_path, counting_plugin):
    """Trace a command, and check the count against a per-instruction plugin in the same QEMU."""

    def run(*command, **options):
        counter = tmp_path / "count"
        counter.write_bytes(bytes(8))
        environment = {
            **options.pop("environment", os.environ),
            "QEMU_PLUGIN": f"{counting_plugin},count={counter}",
        }
        recording = emutrace.run(command, environment=environment, **{"export": False, **options})
        overview, counted = recording.overview, int.from_bytes(counter.read_bytes(), "little")
        assert 0 <= overview.instructions - counted <= overview.uncertain_instructions
        return recording

    return run


@pytest.fixture
def viewer_port(tmp_path_factory):
    """`view` has only one port, so tests that run in parallel take turns."""
    with (tmp_path_factory.getbasetemp().parent / "emutrace-viewer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@pytest.fixture(scope="session")
def guests_are_fetched():
    """Otherwise the first test to need one would see the remarks of its download."""
    for each in VM_ARCHES:
        fetch_kernel(each)
        fetch_busybox(each)


@pytest.fixture(scope="session")
def new_qemu():
    """QEMU 10.2 for aarch64 guests, which `make test` installs from conda-forge."""
    found = shutil.which(NEW_QEMU, path=CHECKOUT / "build/qemu-10.2/bin")
    if not found and not os.environ.get("CI"):
        pytest.skip("QEMU 10.2 is missing: install micromamba and run `make test`")
    assert found, "QEMU 10.2 is missing, and CI must test it"
    return found
