"""Finding a system emulator that loads the plugin."""

import os
import re
import shutil
from pathlib import Path

from emutrace.arch import ALL, Arch, names_of, require_vm_arch
from emutrace.base.text import from_guest
from emutrace.provision import remedies, trees
from emutrace.provision.debian import SUITES
from emutrace.provision.qemu.search import (
    NoPluginSupport,
    NoUsableQemu,
    Qemu,
    QemuSearch,
    commands_for,
    fetched_tree_of,
    probe_once,
    require_plugin,
)
from emutrace.provision.qemu.system_fetch import DEFAULT_SUITE, FIRMWARE_FOLDER

EMPTY_MACHINE = ("-machine", "none", "-accel", "tcg", "-nodefaults", "-display", "none")
ASK_FOR_TARGET = b'{"execute":"qmp_capabilities"}{"execute":"query-target"}{"execute":"quit"}\n'


def find_system_qemu(arch: Arch, explicit: Path | None = None) -> Qemu:
    """Take `explicit` or $EMUTRACE_QEMU_SYSTEM_<ARCH>; else the first usable on PATH or fetched."""
    require_vm_arch(arch)

    def check_chosen(path: Path) -> Qemu:
        qemu = _probe_chosen(path)
        if (target := _target_of(qemu)) != arch.qemu:
            raise NoUsableQemu(f"{path} emulates {target}, not {arch.qemu}")
        return qemu

    search = QemuSearch(
        variable=f"EMUTRACE_QEMU_SYSTEM_{arch.name.upper()}",
        names=(f"qemu-system-{arch.qemu}",),
        fetched=[fetched_system_qemu(arch, suite) for suite in SUITES],
        check=_probe,
        check_chosen=check_chosen,
        remedy=remedies.for_system_qemu,
    )
    return search.run(explicit)


def fetched_system_qemu(arch: Arch, suite: str = DEFAULT_SUITE) -> Path:
    """Say where `emutrace fetch qemu --system` puts the emulator."""
    return trees.system_qemu_tree(suite) / "usr/bin" / f"qemu-system-{arch.qemu}"


def probe_system(path: Path | str) -> Qemu:
    """Have a system emulator load the plugin. A bare name is looked up on PATH."""
    require_plugin()
    found = shutil.which(path) or shutil.which(Path(path).absolute())
    try:
        if found is None:
            raise NoUsableQemu(f"{path} is no executable file")
        return _probe_chosen(Path(found).absolute())
    except NoUsableQemu as refusal:
        advice = f"name another emulator; to get one, {remedies.for_system_qemu().advice}"
        raise NoUsableQemu(refusal.reason, advice) from None


def firmware_file(qemu: Qemu, name: str) -> Path | None:
    folders = os.fsdecode(qemu.call("-L", "help").stdout).splitlines()
    return next((Path(each, name) for each in folders if Path(each, name).is_file()), None)


def arch_of(qemu: Qemu) -> Arch:
    target = _target_of(qemu)
    for arch in ALL:
        if arch.qemu == target:
            return arch
    raise NoUsableQemu(
        f"{qemu.path} emulates {target}, which is not supported",
        f"use an emulator for one of {names_of(ALL)}",
    )


def _target_of(qemu: Qemu) -> str:
    """The banner does not tell. The name mostly does, and spares a process."""
    named = re.fullmatch(r"qemu-system-(\w+)", qemu.path.resolve().name)
    if named and any(named[1] == arch.qemu for arch in ALL):
        return named[1]
    answer = qemu.call(*EMPTY_MACHINE, "-qmp", "stdio", stdin=ASK_FOR_TARGET)
    if told := re.search(r'"arch": "(\w+)"', from_guest(answer.stdout)):
        return told[1]
    raise NoUsableQemu(f"{qemu.path} does not say what it emulates", "name a qemu-system-ARCH")


def _probe(path: Path) -> Qemu:
    return probe_once(path, _ways_to_start(path), EMPTY_MACHINE)


def _probe_chosen(path: Path) -> Qemu:
    try:
        return _probe(path)
    except NoUsableQemu as refusal:
        # A user-mode emulator refuses the first option that it lacks.
        if isinstance(refusal, NoPluginSupport):
            is_user_mode = _ways_to_start(path)[-1].banner.startswith("qemu-")
        else:
            is_user_mode = "unknown option 'machine'" in refusal.reason
        if not is_user_mode:
            raise
        raise NoUsableQemu(f"{path} is a user-mode emulator, not a system one") from None


def _ways_to_start(path: Path) -> list[Qemu]:
    if path.is_symlink() and fetched_tree_of(path.resolve()):
        path = path.resolve()
    tree = fetched_tree_of(path)
    if tree is None:
        return [Qemu((str(path),))]
    # QEMU would look for both beside its executable, which here is the loader.
    options = ("-L", str(tree / FIRMWARE_FOLDER))
    modules = next(tree.glob("usr/lib/*/qemu"), None)
    environment = {"QEMU_MODULE_DIR": str(modules)} if modules else {}
    return [Qemu(command, None, options, environment) for command in commands_for(path)]
