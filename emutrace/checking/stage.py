"""Gives a program paths whose lengths don't depend on where its checkout is.

A program's own path lies on its stack and, with glibc, in its heap. Its length moves all that
follows, and so changes the work of every routine that cares about alignment.
"""

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from emutrace.errors import EmutraceError
from emutrace.guest.program import find_program

STAGES = "/tmp/emutrace-check-{:04}"  # Not under TMPDIR, whose length varies.
SYSTEM_FOLDERS = ("/bin/", "/sbin/", "/lib", "/usr/bin/", "/usr/sbin/", "/usr/lib", "/usr/share/")
FIXED_FOLDERS = (*SYSTEM_FOLDERS, "/dev/", "/etc/", "/proc/", "/sys/")


@contextmanager
def staged(command: Sequence[str]) -> Iterator[tuple[tuple[str, ...], str | None]]:
    """Give the command to run in this one's stead, and its argv[0]."""
    program = find_program(command)
    with _stage() as stage:
        arguments = [_fixed(word, stage / f"{n:03}") for n, word in enumerate(command[1:])]
        if len(program.argv) > len(command):  # A script, which its interpreter opens by name.
            script = Path(program.argv[-len(command)]).absolute()
            yield (_fixed(str(script), stage / "script"), *arguments), None
        elif str(real := program.path.resolve()).startswith(SYSTEM_FOLDERS):
            yield (_fixed(str(program.path), stage / "link"), *arguments), None
        else:
            yield (str(_copy(real, stage / "tree")), *arguments), program.path.name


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
    shutil.copy(program, copy)
    for original, mirror in ((program.parent, copy.parent), (program.parent.parent, tree)):
        with suppress(PermissionError):
            for neighbour in original.iterdir():
                with suppress(FileExistsError):
                    (mirror / neighbour.name).symlink_to(neighbour)
    return copy
