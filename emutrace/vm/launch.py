"""What init receives after the handshake: the files, and the scripts that start the program."""

import io
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.kernel_modules import KernelModule
from emutrace.provision.guest_files.payload import module_path
from emutrace.vm import seeds
from emutrace.vm.stdin import Input
from emutrace.vm.variables import EnvironmentVariable

SCRIPT, INPUT, VARIATION = "/emutrace/run", "/emutrace/input", "/emutrace/vary"
PATHS = "/emutrace/paths"
LAST_FILE = {"/~complete": cpio.regular_file(b"")}  # It tells init that all before it had room.
FILL_PIPE = f"""(
trap '' HUP INT QUIT TERM USR1 USR2 ALRM
/emutrace/busybox-relay cat {INPUT} >&7
tell drained
) 4>&- 5>&- &"""


def exports(variables: Iterable[EnvironmentVariable]) -> list[str]:
    return [f"export {shlex.quote(str(each.starred()))}" for each in variables]


def launch_files(
    preparations: Sequence[str],
    argv: Sequence[str],
    modules: Sequence[KernelModule],
    stdin: Input,
    owner: tuple[int, int],
) -> dict[str, cpio.Entry]:
    lines = [
        *_open_input(stdin),
        "launch() {",
        *(f"insmod {shlex.quote(module_path(each))} || exit 125" for each in modules),
        *preparations,
        "tell start",
        f"exec {shlex.join(argv)}",
        "}",
    ]
    script = os.fsencode("".join(f"{line}\n" for line in lines))
    content = cpio.regular_file(stdin.content or b"", 0o600 if stdin.is_private else 0o644)
    return {SCRIPT: cpio.regular_file(script), INPUT: replace(content, owner=owner)}


def _open_input(stdin: Input) -> list[str]:
    """An empty pipe takes as many instructions as /dev/null, so a seed does the same with both."""
    if stdin.is_open:
        return ["input=7", *[FILL_PIPE] * bool(stdin.content)]
    return ["input=6"] if stdin.content is None else ["input=8", f"exec 8<{INPUT}"]


def last_archive(seed: int | None, cpus: int = 1, traces_to_the_end: bool = False) -> bytes:
    """Give all that differs between the runs of one guest. It replaces the payload's trailer."""
    script = f"at_end={'done' if traces_to_the_end else 'stop'}\n{seeds.variation(seed, cpus)}"
    return _last_archive(script, {})


def inode_listing(paths: Iterable[str]) -> bytes:
    """A last archive that runs no program, and prints the device and inode of each path."""
    script = f"at_end=stop\nlaunch() {{ xargs -0 stat -c '%d %i %n//' <{PATHS}; true; }}\n"
    return _last_archive(script, {PATHS: cpio.regular_file(os.fsencode("\0".join(paths)))})


def listed_inodes(output: str) -> Iterator[tuple[str, str]]:
    """Give each path with its device and inode, spelled as the plugin does."""
    for found in re.finditer(r"(\d+ \d+) (.*?)//\n", output, re.DOTALL):
        yield found[2], found[1]


def _last_archive(script: str, more: Mapping[str, cpio.Entry]) -> bytes:
    archive = io.BytesIO()
    cpio.write_archive(
        archive, {VARIATION: cpio.regular_file(script.encode()), **more, **LAST_FILE}
    )
    return archive.getvalue()
