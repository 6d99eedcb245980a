"""What init receives after the handshake: the files, and the script that starts the program."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from emutrace.guest import cpio
from emutrace.guest.kernel_modules import KernelModule
from emutrace.guest.payload import Payload, module_path

DEFAULT_SHIFT = 3
SCRIPT, INPUT = "/emutrace/run", "/emutrace/input"
LAST_FILE = "/~complete"  # It tells init that all before it had room.


def shift_for(seed: int | None) -> int:
    return DEFAULT_SHIFT


@dataclass(frozen=True)
class Launch:
    payload: Payload
    modules: Sequence[KernelModule]
    variables: Mapping[str, str]
    stdin: bytes | None
    seed: int | None

    @property
    def size(self) -> int:
        return self.payload.size + len(self.stdin or b"")

    def write(self, file: BinaryIO, traces_to_the_end: bool) -> None:
        script = os.fsencode(self._script(traces_to_the_end))
        own = {SCRIPT: script, INPUT: self.stdin or b"", LAST_FILE: b""}
        entries = {path: cpio.regular_file(content) for path, content in own.items()}
        cpio.write_archive(file, {**self.payload.entries, **entries})

    def _script(self, traces_to_the_end: bool) -> str:
        steps = [
            *(f"insmod {shlex.quote(module_path(each))} || exit 125" for each in self.modules),
            "cd /work",
            *(f"export {shlex.quote(f'{name}={value}')}" for name, value in self.variables.items()),
            "tell start",
            f"exec {shlex.join(self.payload.argv)}",
        ]
        lines = [
            f"input={'/dev/null' if self.stdin is None else INPUT}",
            f"at_end={'done' if traces_to_the_end else 'stop'}",
            *("launch() {", *steps, "}"),
        ]
        return "".join(f"{line}\n" for line in lines)
