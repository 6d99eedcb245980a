"""Finding a user-mode QEMU that loads the plugin. Most distributions ship one that can't."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from emutrace import native
from emutrace.arch import Arch
from emutrace.errors import EmutraceError
from emutrace.guest import cache, remedies
from emutrace.guest.elf import DamagedElf, read_elf
from emutrace.text import from_guest

READY = "emutrace plugin ready"
PATIENCE_SECONDS = 20


class NoUsableQemu(EmutraceError):
    """No QEMU loads the plugin. `reason` is the message without its remedy."""

    def __init__(self, reason: str, advice: str | None = None) -> None:
        self.reason = reason
        self.remedy = remedies.Remedy(advice) if advice else remedies.for_qemu()
        super().__init__(f"{reason}: {self.remedy.advice}")


@dataclass(frozen=True)
class Qemu:
    command: tuple[str, ...]  # What starts it; QEMU's own options follow.
    api: int | None = None  # The API version that the plugin must declare, if it has to be told.

    @property
    def path(self) -> Path:
        """The emulator itself, without the loader that may come before it."""
        return Path(self.command[-1])

    @cached_property
    def banner(self) -> str:
        """The first line of --version. It costs a process, so it is read only when needed."""
        return from_guest(self.call("--version").stdout).partition("\n")[0]

    @property
    def version(self) -> str:
        found = re.search(r" version (\S+)", self.banner)
        return found[1] if found else "unknown"

    def plugin_option(self, **arguments: str) -> str:
        """Give the value for `-plugin` that loads the plugin with these arguments."""
        api = {} if self.api is None else {"api": str(self.api)}
        pairs = {"file": str(native.PLUGIN), **api, **arguments}
        return ",".join(f"{name}={value.replace(',', ',,')}" for name, value in pairs.items())

    def call(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        """Ask QEMU something that it answers at once."""
        try:
            return subprocess.run(
                [*self.command, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=PATIENCE_SECONDS,
            )
        except OSError as error:
            raise NoUsableQemu(f"{self.path} does not start ({error.strerror})") from None
        except subprocess.TimeoutExpired:
            raise NoUsableQemu(f"{self.path} gave no answer in {PATIENCE_SECONDS} s") from None


def find_qemu(arch: Arch, explicit: Path | None = None) -> Qemu:
    """Take `explicit` or $EMUTRACE_QEMU_<ARCH>; else the first usable one on PATH or fetched."""
    if not native.PLUGIN.is_file():
        raise NoUsableQemu(f"the plugin {native.PLUGIN} is missing", "install emutrace again")
    variable = f"EMUTRACE_QEMU_{arch.name.upper()}"
    if explicit:
        return _check_chosen(explicit, arch, "--qemu")
    if chosen := os.environ.get(variable):
        return _check_chosen(Path(chosen), arch, f"${variable}")

    reasons = []
    for path in _installed(arch):
        try:
            return probe(path)
        except NoUsableQemu as refusal:
            reasons.append(refusal.reason)
    raise NoUsableQemu("; ".join(reasons) or f"no qemu-{arch.qemu} is on PATH")


def fetched_qemu(arch: Arch) -> Path:
    """Say where `emutrace fetch qemu` puts the emulator."""
    return cache.qemu_tree() / "usr/bin" / f"qemu-{arch.qemu}"


def probe(path: Path) -> Qemu:
    """Have the QEMU at this absolute path load the plugin, and give the way that worked."""
    *earlier, last = _commands(path)
    for command in earlier:
        try:
            return _load_plugin(Qemu(command))
        except NoUsableQemu:
            continue
    return _load_plugin(Qemu(last))


def _check_chosen(name: Path, arch: Arch, source: str) -> Qemu:
    try:
        found = shutil.which(name.absolute()) or shutil.which(name)
        if found is None:
            raise NoUsableQemu(f"{name} is no executable file")
        qemu = probe(Path(found).absolute())
        if f"-{arch.qemu} version " not in qemu.banner:
            raise NoUsableQemu(f"{name} is not a qemu-{arch.qemu} (it says: {qemu.banner})")
    except NoUsableQemu as refusal:
        advice = f"correct {source}, or drop it and {refusal.remedy.advice}"
        raise NoUsableQemu(refusal.reason, advice) from None
    return qemu


def _installed(arch: Arch) -> Iterator[Path]:
    seen = set()
    for folder in os.get_exec_path():
        for name in (f"qemu-{arch.qemu}", f"qemu-execve-{arch.qemu}"):  # The second is conda's.
            path = Path(folder, name)
            if os.access(path, os.X_OK) and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path.absolute()
    if os.access(fetched := fetched_qemu(arch), os.X_OK):
        yield fetched


def _commands(path: Path) -> list[tuple[str, ...]]:
    """List the ways to start an emulator. None sets a variable, which the guest would see."""
    tree = path.parent.parent.parent
    if not os.access(tree / cache.MANIFEST, os.F_OK):
        return [(str(path),)]
    try:
        loader = read_elf(path).loader or ""
    except DamagedElf:
        raise NoUsableQemu(f"{path} is damaged") from None
    own_loader, host_loader = tree / loader.lstrip("/"), Path(loader)
    # Relative to the emulator, because the loader would act on `:`, `;` and `$` in a path.
    triplet = own_loader.resolve().parent.name
    libraries = f"$ORIGIN/../lib/{triplet}:$ORIGIN/../../lib/{triplet}"
    host_first = f"{host_loader.resolve().parent}:{libraries}"
    return [
        (str(own_loader), "--library-path", libraries, str(path)),
        # A plugin compiled on this host may need a newer C library than the fetched one.
        (str(host_loader), "--library-path", host_first, str(path)),
    ]


def _load_plugin(qemu: Qemu) -> Qemu:
    answer = qemu.call("-plugin", qemu.plugin_option(probe="on"), "/nonexistent")
    said = from_guest(answer.stderr).strip()
    if answer.returncode == 0 and READY in said:
        return qemu
    # From the inside, the plugin can't tell some releases apart; the refusal can.
    minimum = re.search(r"supports only a minimum version of (\d+)", said)
    if minimum and qemu.api is None:
        return _load_plugin(replace(qemu, api=int(minimum[1])))
    if "unknown option 'plugin'" in said:
        raise NoUsableQemu(f"{qemu.path} was built without plugin support")
    detail = said.rpartition("\n")[2] or f"exit status {answer.returncode}"
    raise NoUsableQemu(f"{qemu.path} did not load the plugin ({detail})")
