"""The command line that runs one program under QEMU and the plugin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from emutrace.guest.program import Program
from emutrace.guest.qemu import Qemu


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    environment: tuple[str, ...]  # NAME=VALUE


def qemu_command(
    qemu: Qemu,
    program: Program,
    sysroot: Path | None,
    environment: Sequence[str],
    plugin_arguments: Mapping[str, str],
) -> Command:
    options = ["-plugin", qemu.plugin_option(**plugin_arguments), "-0", program.argv[0]]
    if sysroot:
        options += ["-L", str(sysroot)]
    for variable in filter(_is_for_guest_only, environment):
        options += ["-E", variable]
    return Command(
        (*qemu.command, *options, "--", program.spelled, *program.argv[1:]),
        tuple(variable for variable in environment if not _is_for_guest_only(variable)),
    )


def _is_for_guest_only(variable: str) -> bool:
    """The host's loader would apply these to QEMU itself. QEMU's -E cannot carry a comma."""
    name = variable.partition("=")[0]
    return name in ("LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "LD_TRACE_LOADED_OBJECTS") and (
        "=" in variable and "," not in variable
    )
