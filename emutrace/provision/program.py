"""From the command that a user typed to the ELF file that would run, as a shell and Linux do."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from emutrace.arch import ALL, Arch, by_name, names_of
from emutrace.base.errors import EmutraceError, ProgramNotFound, ProgramNotRunnable
from emutrace.base.text import shown_words
from emutrace.symbols import elf

# Linux's limits: the bytes that it reads for a `#!` line, and the scripts in one chain.
SHEBANG_BYTES = 256
MAX_SCRIPTS = 5


class Program(NamedTuple):
    """An ELF executable and its arguments. For a script, that is its interpreter."""

    path: Path  # Absolute, with its symbolic links kept.
    argv: tuple[str, ...]
    arch: Arch
    loader: str | None  # PT_INTERP.
    spelled: str  # The path as a shell would pass it to execve.
    needed: tuple[str, ...] = ()  # DT_NEEDED.
    given: str = ""  # What execve got: `spelled`, or the path of a script.

    @property
    def shown_argv(self) -> tuple[str, ...]:
        return shown_words(self.argv)


def find_program(command: Sequence[str], arch: str | None = None) -> Program:
    """Find what `command` would execute. A given `arch` must agree with the ELF header."""
    wanted = None if arch is None else by_name(arch)
    if not command or not command[0]:
        raise ProgramNotFound("no program was named: give its path, or a command on PATH")
    return resolve_exec(_look_up(command[0]), tuple(command), wanted=wanted)


def resolve_exec(
    spelled: str,
    argv: tuple[str, ...],
    locate: Callable[[str], str] = str,
    wanted: Arch | None = None,
) -> Program:
    """Find what execve would run. `locate` turns a path as the caller sees it into one of ours."""
    label = first = spelled
    for _ in range(MAX_SCRIPTS + 1):
        located = locate(spelled)
        start = _read_start(located, label)
        if not start.startswith(b"#!"):
            header, linkage = _read_executable(Path(located), start, label)
            found = _architecture(header, wanted, label)
            path = Path(located).absolute()
            return Program(path, argv, found, linkage.loader, spelled, linkage.needed, first)
        interpreter = _parse_shebang(start, spelled)
        argv = (*interpreter, spelled, *argv[1:])
        label, spelled = f"{interpreter[0]} (the interpreter of {spelled})", interpreter[0]
    raise ProgramNotRunnable(
        f"{first}: its #! lines nest more than {MAX_SCRIPTS} deep: name a real interpreter"
    )


def not_on_path(name: str, problem: str) -> ProgramNotFound:
    if os.path.lexists(name) and not Path(name).is_dir():
        return ProgramNotFound(f"{name}: not on PATH: for the one in this folder, write ./{name}")
    return ProgramNotFound(f"{name}: {problem}: install it, or give its path")


def _look_up(name: str) -> str:
    if "/" in name:
        return name
    # Joined as text, since Path would drop the "./" that the guest can see.
    places = (f"{(folder or '.').removesuffix('/')}/{name}" for folder in os.get_exec_path())
    files = list(filter(os.path.isfile, places))
    if files:
        return next((file for file in files if os.access(file, os.X_OK)), files[0])
    raise not_on_path(name, "command not found")


def _read_start(spelled: str, label: str) -> bytes:
    try:
        mode = os.stat(spelled).st_mode  # noqa: PTH116 (Path would drop a trailing slash)
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
            raise ProgramNotRunnable(f"{label} is {kind}: name an executable file")
        with Path(spelled).open("rb") as file:
            start = file.read(SHEBANG_BYTES)
    except FileNotFoundError:
        raise ProgramNotFound(f"{label}: no such file: check the path") from None
    except OSError as error:
        raise ProgramNotRunnable(
            f"{label} can't be read ({error.strerror}): check the path and its permissions"
        ) from None
    if start.startswith(b"#!"):
        _require_executable(Path(spelled), label)
    return start


def _require_executable(path: Path, label: str) -> None:
    if not os.access(path, os.X_OK):
        raise ProgramNotRunnable(f"{label} is not executable: run `chmod +x {quote(str(path))}`")


def _parse_shebang(start: bytes, script: str) -> list[str]:
    """Give the interpreter and its argument, if any: the whole rest of the line, as one word."""
    line = start[2 : SHEBANG_BYTES - 1].partition(b"\n")[0].strip(b" \t").partition(b"\0")[0]
    words = [os.fsdecode(word) for word in re.split(rb"[ \t]+", line, maxsplit=1)]
    if not words[0]:
        raise ProgramNotRunnable(f"{script}: its #! line is empty: name an interpreter there")
    # Other interpreters get the carriage return in an option, and some of them accept that.
    if line.endswith(b"\r") and (len(words) == 1 or words[0].endswith("/env")):
        raise ProgramNotRunnable(
            f"{script} has Windows line endings (CRLF): run `dos2unix {quote(script)}`"
        )
    return words


def _read_executable(path: Path, start: bytes, label: str) -> tuple[elf.Elf, elf.Linkage]:
    if not start.startswith(elf.MAGIC):
        raise ProgramNotRunnable(
            f"{label} is neither an ELF program nor a #! script: "
            "build it for Linux, or put its interpreter before it"
        )
    try:
        with elf.Elf.require(path) as header:
            linkage = header.linkage()
    except elf.DamagedElf:
        raise ProgramNotRunnable(
            f"{label} is a truncated or damaged ELF file: build or copy it again"
        ) from None
    if header.type == elf.ET_REL:
        raise ProgramNotRunnable(f"{label} is an object file: link it into a program first")
    if header.type not in (elf.ET_EXEC, elf.ET_DYN):
        kind = "a core dump" if header.type == elf.ET_CORE else "an ELF file of unknown type"
        raise ProgramNotRunnable(f"{label} is {kind}: name an executable program")
    # Older linkers give every library an entry point, but never a loader to go with it.
    if header.type == elf.ET_DYN and (not header.entry or (linkage.needed and not linkage.loader)):
        raise ProgramNotRunnable(f"{label} is a shared library: trace a program that uses it")
    _require_executable(path, label)
    return header, linkage


def _architecture(header: elf.Elf, wanted: Arch | None, label: str) -> Arch:
    if (found := header.arch) is None:
        from elftools.elf.enums import ENUM_E_MACHINE

        names = (name for name, number in ENUM_E_MACHINE.items() if number == header.machine)
        machine = next(names, f"machine {header.machine}").removeprefix("EM_")
        raise ProgramNotRunnable(
            f"{label} is for {8 * header.word}-bit {header.byte_order}-endian {machine}, which is "
            f"not supported: build it for one of {names_of(ALL)}"
        )
    if wanted and wanted is not found:
        raise EmutraceError(
            f"{label} is for {found.name}, not {wanted.name}: "
            f"leave out --arch, or give a build for {wanted.name}"
        )
    return found
