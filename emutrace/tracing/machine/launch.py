"""What init receives after the handshake: the files, and the scripts that start the program."""

import io
import os
import shlex
from collections.abc import Mapping, Sequence

from emutrace.guest import cpio
from emutrace.guest.kernel_modules import KernelModule
from emutrace.guest.payload import module_path
from emutrace.tracing.machine import seeds

FEED_BYTES = 65527  # As in init, and in the plugin.
SCRIPT, INPUT, VARIATION = "/emutrace/run", "/emutrace/input", "/emutrace/vary"
LAST_FILE = {"/~complete": cpio.regular_file(b"")}  # It tells init that all before it had room.


def exports(variables: Mapping[str, str]) -> list[str]:
    return [f"export {shlex.quote(f'{name}={value}')}" for name, value in variables.items()]


def launch_files(
    preparations: Sequence[str],
    argv: Sequence[str],
    modules: Sequence[KernelModule],
    stdin: bytes | None,
) -> dict[str, cpio.Entry]:
    lines = [
        f"input={'/dev/null' if stdin is None else INPUT}",
        "launch() {",
        *(f"insmod {shlex.quote(module_path(each))} || exit 125" for each in modules),
        *preparations,
        "tell start",
        f"exec {shlex.join(argv)}",
        "}",
    ]
    script = os.fsencode("".join(f"{line}\n" for line in lines))
    return {SCRIPT: cpio.regular_file(script), INPUT: cpio.regular_file(stdin or b"")}


def last_archive(seed: int | None, cpus: int = 1, traces_to_the_end: bool = False) -> bytes:
    """Give all that differs between the runs of one guest. It replaces the payload's trailer."""
    script = f"at_end={'done' if traces_to_the_end else 'stop'}\n{seeds.variation(seed, cpus)}"
    archive = io.BytesIO()
    cpio.write_archive(archive, {VARIATION: cpio.regular_file(script.encode()), **LAST_FILE})
    return archive.getvalue()
