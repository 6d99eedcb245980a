"""Gives a program paths whose lengths don't depend on where its checkout is.

A program's own path lies on its stack and, with glibc, in its heap. Its length moves all that
follows, and so changes the work of every routine that cares about alignment.
"""

import itertools
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from emutrace.base.errors import EmutraceError
from emutrace.provision.program import find_program
from emutrace.symbols.elf import linkage_of

STAGES = "/tmp/emutrace-check-{:04}"  # Not under TMPDIR, whose length varies.
SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/lib", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/usr/share/")
FIXED_FOLDERS = (*SYSTEM_FOLDERS, "/dev/", "/etc/", "/proc/", "/sys/")


class Staged(NamedTuple):
    command: tuple[str, ...]
    argv0: str | None
    variables: dict[str, str]


@contextmanager
def staged(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[Staged]:
    """Give what to run in this command's stead."""
    program = find_program(command)
    with _stage() as stage:
        arguments = [_fixed(word, stage / f"{n:03}") for n, word in enumerate(command[1:])]
        links, name = (stage / f"e{n:03}" for n in itertools.count()), None
        values = {
            variable: ":".join(map(_fixed, value.split(":"), links))
            for variable, value in variables.items()
        }
        if len(program.argv) > len(command):  # A script, which its interpreter opens by name.
            script = Path(program.argv[-len(command)]).absolute()
            path = _fixed(str(script), stage / "script")
        elif str(real := program.path.resolve()).startswith(SYSTEM_FOLDERS):
            path = _fixed(str(program.path), stage / "link")
        else:
            path, name = str(_copy(real, stage / "tree")), program.path.name
        yield Staged((path, *arguments), name, values)


@contextmanager
def _stage() -> Iterator[Path]:
    """The first free name, since even its spelling may move a count, through a hash table."""
    for number in itertools.count():
        stage = Path(STAGES.format(number))
        try:
            stage.mkdir(0o700)
            break
        except FileExistsError:
            continue
        except OSError as error:
            raise EmutraceError(
                f"cannot make {stage} ({error.strerror}): make /tmp writable"
            ) from None
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _fixed(word: str, link: Path) -> str:
    """An absolute path, alone or as an option's value, goes through a link to its folder."""
    option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    folder, name = os.path.split(value)
    is_path = value.startswith("/") and os.path.isdir(folder)  # noqa: PTH112 (Path may raise)
    if not is_path or folder == "/" or value.startswith(FIXED_FOLDERS):
        return word
    is_folder = os.path.isdir(value)  # noqa: PTH112
    link.symlink_to(value if is_folder else folder)
    return f"{option}{equals}{link}{'/' * value.endswith('/') if is_folder else f'/{name}'}"


def _copy(program: Path, tree: Path) -> Path:
    """/proc/self/exe sees through a link, so it takes a copy. Links to its neighbours, and to
    those of its folder, keep $ORIGIN and $ORIGIN/.. working."""
    copy = tree / ".program" / program.name
    copy.parent.mkdir(parents=True)
    copy.write_bytes(_with_fixed_run_path(program, copy.parent))
    shutil.copymode(program, copy)
    for original, mirror in ((program.parent, copy.parent), (program.parent.parent, tree)):
        with suppress(PermissionError):
            for neighbour in original.iterdir():
                with suppress(FileExistsError):
                    (mirror / neighbour.name).symlink_to(neighbour)
    return copy


def may_vary(folder: str) -> bool:
    return folder.startswith("/") and not f"{folder}/".startswith(FIXED_FOLDERS)


def _with_fixed_run_path(program: Path, origin: Path) -> bytes:
    """CMake and libtool link with the build's own folders, by their absolute paths."""
    header, image = linkage_of(program), program.read_bytes()
    links = (origin / f".{n}" for n in itertools.count())
    for folders in (header.rpath, header.runpath):
        fixed = list(folders)
        for index, folder in enumerate(folders):
            if may_vary(folder):
                (link := next(links)).symlink_to(folder)
                fixed[index] = f"$ORIGIN/{link.name}"
        old, new = (os.fsencode(":".join(each)) + b"\0" for each in (folders, fixed))
        # The name of a symbol may share the last word of the old string, so that stays.
        if old != new and len(new) <= old.rfind(b"/") + 1:
            image = image.replace(old, new + old[len(new) :], 1)
    return image
