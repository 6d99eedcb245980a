"""Asking a QEMU to load the plugin, and finding a user-mode one that can. Most can't."""

import json
import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.base import cache, native
from emutrace.base.c import NEWEST_API
from emutrace.base.errors import EmutraceError
from emutrace.base.text import from_guest
from emutrace.provision import remedies, trees
from emutrace.symbols.elf import MAGIC, DamagedElf, linkage_of

READY = "emutrace plugin ready"
PATIENCE_SECONDS = 20
# The plugin's repairs are for this release and later ones.
OLDEST_RELEASE = (7, 2)
# Meant for the user's programs, these would act on QEMU or its libraries.
NOT_FOR_QEMU = ("QEMU_", "LD_", "G_", "MALLOC_", "GLIBC_TUNABLES")


class NoUsableQemu(EmutraceError):
    """No QEMU loads the plugin. `reason` is the message without its remedy."""

    def __init__(self, reason: str, advice: str | remedies.Remedy | None = None) -> None:
        self.reason = reason
        remedy = remedies.Remedy(advice) if isinstance(advice, str) else advice
        self.remedy = remedy or remedies.for_qemu()
        super().__init__(f"{reason}: {self.remedy.advice}")


class NoPluginSupport(NoUsableQemu):
    """Unlike other refusals, this one lasts as long as the emulator does."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} was built without plugin support")


class UnknownApi(NoUsableQemu):
    """The user may well expect this QEMU to be used, so it is not passed over in silence."""

    def __init__(self, path: Path, api: str) -> None:
        super().__init__(
            f"{path} has version {api} of the plugin API, and emutrace knows none past {NEWEST_API}"
        )


@dataclass(frozen=True)
class Qemu:
    """An emulator that loads the plugin, and how to start it."""

    command: tuple[str, ...]  # What starts it; QEMU's own options follow.
    api: int | None = None  # The API version that the plugin must declare, if it has to be told.
    # What a fetched system emulator needs to find its firmware and its modules.
    options: tuple[str, ...] = ()  # To follow `command`.
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)  # To add to ours.
    known_banner: str | None = field(default=None, compare=False)
    is_chosen: bool = field(default=False, compare=False)  # By the user.
    remarks: tuple[str, ...] = field(default=(), compare=False)  # On how it was chosen.

    @property
    def path(self) -> Path:
        """The emulator itself, without the loader that may come before it."""
        return Path(self.command[-1])

    @cached_property
    def banner(self) -> str:
        """The first line of --version. It costs a process, so it is read only when needed."""
        if self.known_banner is not None:
            return self.known_banner
        return from_guest(self.call("--version").stdout).partition("\n")[0]

    @property
    def version(self) -> str:
        found = re.search(r" version (\S+)", self.banner)
        return found[1] if found else "unknown"

    @property
    def release(self) -> tuple[int, ...]:
        return release_of(self.version)

    def plugin_option(self, **arguments: str) -> str:
        """Give the value for `-plugin` that loads the plugin with these arguments."""
        api = {} if self.api is None else {"api": str(self.api)}
        pairs = {"file": str(native.PLUGIN), **api, **arguments}
        return ",".join(f"{name}={value.replace(',', ',,')}" for name, value in pairs.items())

    def call(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Ask QEMU something that it answers at once."""
        ours = {name: it for name, it in os.environ.items() if not name.startswith(NOT_FOR_QEMU)}
        try:
            return subprocess.run(
                [*self.command, *self.options, *arguments],
                input=stdin,
                env={**ours, **self.environment},
                capture_output=True,
                timeout=PATIENCE_SECONDS,
            )
        except OSError as error:
            raise NoUsableQemu(f"{self.path} does not start ({error.strerror})") from None
        except subprocess.TimeoutExpired:
            raise NoUsableQemu(f"{self.path} gave no answer in {PATIENCE_SECONDS} s") from None


def release_of(version: str) -> tuple[int, ...]:
    """Give its first two numbers."""
    return tuple(map(int, re.findall(r"\d{1,9}", version)[:2]))


def find_qemu(arch: Arch, explicit: Path | None = None) -> Qemu:
    """Take `explicit` or $EMUTRACE_QEMU_<ARCH>; else the first usable one on PATH or fetched."""

    def check_chosen(path: Path) -> Qemu:
        qemu = probe(path)
        if f"-{arch.qemu} version " not in qemu.banner:
            raise NoUsableQemu(f"{path} is not a qemu-{arch.qemu} (it says: {qemu.banner})")
        return qemu

    def check_found(path: Path) -> Qemu:
        qemu = probe(path)
        if () < qemu.release < OLDEST_RELEASE:
            raise NoUsableQemu(f"{path} is QEMU {qemu.version}, which is too old")
        return qemu

    search = QemuSearch(
        variable=f"EMUTRACE_QEMU_{arch.name.upper()}",
        names=(f"qemu-{arch.qemu}", f"qemu-execve-{arch.qemu}"),  # The second is conda's.
        fetched=(fetched_qemu(arch), built_qemu(arch)),
        check=check_found,
        check_chosen=check_chosen,
        remedy=lambda: remedies.for_qemu(arch),
    )
    return search.run(explicit)


def fetched_qemu(arch: Arch) -> Path:
    """Say where `emutrace fetch qemu` puts the emulator."""
    return trees.qemu_tree() / "usr/bin" / f"qemu-{arch.qemu}"


def built_qemu(arch: Arch) -> Path:
    """Say where `emutrace fetch qemu --build` puts the emulator."""
    return trees.built_qemu_tree() / "bin" / f"qemu-{arch.qemu}"


def probe(path: Path) -> Qemu:
    """Have the QEMU at this absolute path load the plugin, and give the way that worked."""
    return probe_once(path, [*map(Qemu, commands_for(path))], ["/nonexistent"])


def probe_once(path: Path, ways: Sequence[Qemu], arguments: Sequence[str]) -> Qemu:
    """Give the way to start an emulator that loaded the plugin, now or in an earlier run."""
    memos, identity = cache.Memos("probes"), b""
    name = f"{zlib.crc32(os.fsencode(f'{path} {native.PLUGIN} {arguments}')):08x}"
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(MAGIC)) == MAGIC:  # A wrapper script may start another emulator tomorrow.
            identity = os.fsencode(cache.file_identity(path) + cache.file_identity(native.PLUGIN))
    if identity and (memo := memos.load(name)) and memo[0] == identity:
        way, api, banner = json.loads(memo[1])
    else:
        way = api = banner = None
        with suppress(NoPluginSupport):
            qemu = _first_to_load(ways, arguments)
            way, api, banner = ways.index(replace(qemu, api=None)), qemu.api, qemu.banner
        if identity:
            memos.store(name, [identity, json.dumps([way, api, banner]).encode()])
    if way is None:
        raise NoPluginSupport(path)
    return replace(ways[int(way)], api=api, known_banner=banner)


class QemuSearch(NamedTuple):
    """Where to look for one kind of emulator, and how to try what is there."""

    variable: str
    names: Sequence[str]
    fetched: Sequence[Path]
    check: Callable[[Path], Qemu]
    check_chosen: Callable[[Path], Qemu]  # For one whose name proves nothing.
    remedy: Callable[[], remedies.Remedy]

    def run(self, explicit: Path | None) -> Qemu:
        require_plugin()
        if explicit:
            return self._take(explicit, "--qemu")
        if chosen := os.environ.get(self.variable):
            return self._take(Path(chosen), f"${self.variable}")
        refusals: list[NoUsableQemu] = []
        for path in self._installed():
            try:
                qemu = self.check(path)
            except NoUsableQemu as refusal:
                refusals.append(refusal)
                continue
            too_new = (each.reason for each in refusals if isinstance(each, UnknownApi))
            return replace(qemu, remarks=tuple(f"{each}: using {path}" for each in too_new))
        reasons = "; ".join(each.reason for each in refusals)
        raise NoUsableQemu(reasons or f"no {self.names[0]} is on PATH", self.remedy())

    def _take(self, name: Path, source: str) -> Qemu:
        try:
            found = shutil.which(name.absolute()) or shutil.which(name)
            if found is None:
                raise NoUsableQemu(f"{name} is no executable file")
            return replace(self.check_chosen(Path(found).absolute()), is_chosen=True)
        except NoUsableQemu as refusal:
            advice = f"correct {source}, or drop it and {self.remedy().advice}"
            raise NoUsableQemu(refusal.reason, advice) from None

    def _installed(self) -> Iterator[Path]:
        on_path = (Path(folder, name) for folder in os.get_exec_path() for name in self.names)
        seen = set()
        for path in (*on_path, *self.fetched):
            if os.access(path, os.X_OK) and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path.absolute()


def require_plugin() -> None:
    if not native.PLUGIN.is_file():
        raise NoUsableQemu(f"the plugin {native.PLUGIN} is missing", "install emutrace again")


def _first_to_load(ways: Sequence[Qemu], arguments: Sequence[str]) -> Qemu:
    for qemu in ways[:-1]:
        try:
            return _load_plugin(qemu, arguments)
        except NoUsableQemu:
            continue
    return _load_plugin(ways[-1], arguments)


def fetched_tree_of(path: Path) -> Path | None:
    tree = path.parent.parent.parent
    return tree if os.access(tree / trees.MANIFEST, os.F_OK) else None


def commands_for(path: Path) -> list[tuple[str, ...]]:
    """List the ways to start an emulator. None sets a variable, which the guest would see."""
    tree = fetched_tree_of(path)
    if tree is None:
        return [(str(path),)]
    try:
        loader = linkage_of(path).loader or ""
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


def _load_plugin(qemu: Qemu, arguments: Sequence[str]) -> Qemu:
    answer = qemu.call("-plugin", qemu.plugin_option(probe="on"), *arguments)
    said = from_guest(answer.stderr).strip()
    # From the inside, the plugin can't tell some releases apart; the refusal can.
    minimum = re.search(r"supports only a minimum version of (\d{1,9})", said)
    api = minimum or re.search(rf"{READY} on API (\d+)", said)
    if api and int(api[1]) > NEWEST_API:
        raise UnknownApi(qemu.path, api[1])
    if answer.returncode == 0 and READY in said:
        return qemu
    if minimum and qemu.api is None:
        return _load_plugin(replace(qemu, api=int(minimum[1])), arguments)
    if re.search(r"unknown option 'plugin'|-plugin: invalid option|interface not enabled", said):
        raise NoPluginSupport(qemu.path)
    detail = said.rpartition("\n")[2] or f"exit status {answer.returncode}"
    raise NoUsableQemu(f"{qemu.path} did not load the plugin ({detail})")
