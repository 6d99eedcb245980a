"""The command that runs one program under QEMU and the plugin."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from emutrace.provision.program import Program


class Command(NamedTuple):
    argv: tuple[str, ...]
    environment: tuple[str, ...]  # NAME=VALUE
    namespaces: Sequence[int] = ()  # Descriptors, if it must start in others than ours.
    folder: str = ""  # To start in, in those.


class Environment(dict[str, str]):
    """A process's variables, with what a mapping can't hold: repeats, and entries without `=`."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.entries = tuple(entries)
        for name, equals, value in (each.partition("=") for each in self.entries):
            if name and equals:
                self.setdefault(name, value)


def with_program(
    qemu: Command, program: Program, real: Path, environment: Sequence[str]
) -> Command:
    """Complete a QEMU's command as the plugin does for an exec; see plugins/user/exec/handover.c.

    `real` is the ELF file's own path, in the guest's root.
    """
    given = program.given
    room = len(os.fsencode(given))  # The plugin writes `given` over this word.
    word = os.fsencode(program.spelled)
    word = word if len(word) >= room else os.fsencode(real).rjust(room, b"/")
    return qemu._replace(
        argv=(*qemu.argv, "-0", program.argv[0], "--", os.fsdecode(word), *program.argv[1:]),
        environment=(
            *(f"_{index}={entry}" for index, entry in enumerate(environment)),
            *qemu.environment,
            f"EMUTRACE_EXECFN={given}",
            f"EMUTRACE_EXE={real}",
            f"EMUTRACE_COMM={given.rpartition('/')[2]}",
        ),
    )
