"""The command line that runs one program under QEMU and the plugin."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from emutrace.guest.program import Program
from emutrace.guest.qemu import Qemu

# Starts a child with these arguments, variables and blocked signals, and gives its pid.
Spawn = Callable[[Sequence[str], Sequence[str], Iterable[int]], int]
# The host's loader would apply these to QEMU itself.
LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "LD_TRACE_LOADED_OBJECTS")


class Command(NamedTuple):
    argv: tuple[str, ...]
    environment: tuple[str, ...]  # NAME=VALUE
    spawn: Spawn | None = None  # If it must start in other namespaces than ours.


def qemu_command(
    qemu: Qemu,
    program: Program,
    sysroot: Path | None,
    environment: Sequence[str],
    plugin_arguments: Mapping[str, str],
    hidden_from_qemu: Collection[str] = (),
    cpu: str | None = None,
) -> Command:
    hidden = {*LOADER_VARIABLES, *hidden_from_qemu}
    for_guest = [variable for variable in environment if _is_for_guest_only(variable, hidden)]
    options = ["-plugin", qemu.plugin_option(**plugin_arguments), "-0", program.argv[0]]
    if cpu:
        options += ["-cpu", cpu]
    if sysroot:
        options += ["-L", str(sysroot)]
    for variable in for_guest:
        options += ["-E", variable]
    return Command(
        (*qemu.command, *qemu.options, *options, "--", program.spelled, *program.argv[1:]),
        tuple(variable for variable in environment if variable not in for_guest),
    )


def _is_for_guest_only(variable: str, hidden: Collection[str]) -> bool:
    """QEMU's -E cannot carry a comma."""
    name, equals, _ = variable.partition("=")
    return name in hidden and bool(equals) and "," not in variable
