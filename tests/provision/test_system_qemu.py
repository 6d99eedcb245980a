import os
import shutil
import subprocess
from pathlib import Path

import pytest

from emutrace.arch import VM_ARCHES, by_name
from emutrace.base import native
from emutrace.base.errors import EmutraceError
from emutrace.provision.qemu.search import NoUsableQemu, find_qemu
from emutrace.provision.qemu.system import (
    arch_of,
    fetched_system_qemu,
    find_system_qemu,
    probe_system,
)
from emutrace.provision.qemu.system_fetch import fetch_system_qemu

ARCH = by_name("aarch64")
NAME = "qemu-system-aarch64"


@pytest.fixture
def fetched(cache, shared_cache, real_qemu, monkeypatch):
    """A cache that has the default emulators and no probes, on a host with no other emulator."""
    tree = fetch_system_qemu()
    real_qemu("bin/qemu-aarch64")
    cache.mkdir()
    (cache / tree.name).symlink_to(tree)
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache))
    for tool in ("apt-get", "dpkg-deb"):
        Path("bin", tool).symlink_to(shutil.which(tool))
    return fetched_system_qemu(ARCH)


@pytest.fixture
def only_bin(monkeypatch):
    return lambda: monkeypatch.setenv("PATH", "bin")


@pytest.fixture
def started(monkeypatch):
    commands, run = [], subprocess.run

    def record(command, **options):
        commands.append(command)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", record)
    return commands


@pytest.mark.parametrize(
    ("suite", "oldest"), [("bookworm", 7), ("trixie", 10), ("trixie-backports", 11)]
)
def test_fetched_emulators_use_only_their_own_libraries(suite, oldest, shared_cache, cli):
    paths = cli("fetch", "qemu", "--system", "--suite", suite).stdout.splitlines()
    for arch, path in zip(VM_ARCHES, paths, strict=True):
        qemu = find_system_qemu(arch, Path(path))
        assert int(qemu.version.partition(".")[0]) >= oldest
        listed = subprocess.check_output([qemu.command[0], "--list", *qemu.command[1:]], text=True)
        opened = [line.split()[2] for line in listed.splitlines() if "=>" in line]
        assert opened
        assert all(file.startswith(str(shared_cache)) for file in opened)


def test_a_warm_find_starts_nothing_until_the_plugin_changes(
    fetched, only_bin, compile_c, started, monkeypatch
):
    source = (
        '#include <stdio.h>\nint main() { fputs("-plugin: invalid option", stderr); return 1; }'
    )
    compile_c(by_name("x86_64"), f"bin/{NAME}", source=source)
    monkeypatch.setattr(native, "PLUGIN", Path(shutil.copy(native.PLUGIN, Path.cwd())))
    only_bin()
    cold = find_system_qemu(ARCH)
    assert cold.path == fetched
    started.clear()
    warm = find_system_qemu(ARCH)
    assert (warm, warm.banner, arch_of(warm), started) == (cold, cold.banner, ARCH, [])
    os.utime(native.PLUGIN, (0, 0))
    assert find_system_qemu(ARCH) == cold
    assert started


def test_probes_that_cannot_be_kept_or_read_are_repeated(fetched, cache):
    (cache / "probes").touch()
    first = find_system_qemu(ARCH, fetched)
    (cache / "probes").unlink()
    assert find_system_qemu(ARCH, fetched) == first
    (record,) = (cache / "probes").iterdir()
    record.write_text("[1")
    assert find_system_qemu(ARCH, fetched) == first


def test_path_comes_before_the_cache_and_the_variable_before_both(
    fetched, only_bin, script, monkeypatch
):
    start = " ".join(probe_system(fetched).command).replace("$", "\\$")
    on_path, chosen = (
        script(name, f'#!/bin/sh\nexec {start} "$@"') for name in (f"bin/{NAME}", "q")
    )
    only_bin()
    assert find_system_qemu(ARCH).path == probe_system(NAME).path == on_path
    monkeypatch.setenv("EMUTRACE_QEMU_SYSTEM_AARCH64", "q")
    assert find_system_qemu(ARCH).path == chosen
    assert arch_of(probe_system(chosen)) is ARCH


def test_a_link_to_a_fetched_emulator_works(fetched):
    Path("link").symlink_to(fetched)
    assert find_system_qemu(ARCH, Path("link")).options[0] == "-L"


def test_wrong_emulators_are_explained(fetched, only_bin, cache):
    find_qemu(ARCH)  # What is remembered of it must not make it pass for a system emulator.
    only_bin()
    without_plugins = Path("static")
    without_plugins.write_text(
        "#!/bin/sh\necho qemu-aarch64 version 10.0; echo \"unknown option 'plugin'\" >&2; exit 1"
    )
    without_plugins.chmod(0o755)
    for path, message in (
        (fetched.with_name("qemu-system-riscv64"), "emulates riscv64, not aarch64"),
        (Path("qemu-aarch64"), "is a user-mode emulator"),
        (without_plugins, "is a user-mode emulator"),
        (Path("absent"), "is no executable file"),
    ):
        with pytest.raises(NoUsableQemu, match=f"{message}.*correct --qemu.*qemu --system"):
            find_system_qemu(ARCH, path)
    with pytest.raises(EmutraceError, match="no VM for arm"):
        find_system_qemu(by_name("arm"))
    shutil.rmtree(cache)
    with pytest.raises(NoUsableQemu, match=f"no {NAME} is on PATH: run `.* qemu --system`"):
        find_system_qemu(ARCH)
