"""What probing an emulator showed, kept until the emulator or the plugin changes."""

import json
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from emutrace.base import native
from emutrace.base.output import keep_if_possible
from emutrace.provision import cache
from emutrace.symbols import elf


class ProbeResult(NamedTuple):
    way: int | None  # Which way of starting it loaded the plugin; None if it has no plugin support.
    api: int | None = None
    banner: str = ""


class ProbeCache:
    """One emulator's record. Whatever goes wrong with it only costs another probe."""

    def __init__(self, emulator: Path, arguments: Sequence[str]) -> None:
        """`arguments` are the probe's, which differ between user mode and system mode."""
        question = os.fsencode(f"{emulator} {native.PLUGIN} {arguments}")
        self._file = cache.probes_folder() / f"{zlib.crc32(question):08x}.json"
        self._identity = None
        with suppress(OSError), emulator.open("rb") as file:
            # A wrapper script may start another emulator tomorrow.
            if file.read(len(elf.MAGIC)) == elf.MAGIC:
                self._identity = [cache.file_identity(emulator), cache.file_identity(native.PLUGIN)]

    def recall(self) -> ProbeResult | None:
        with suppress(OSError, ValueError, TypeError):
            identity, outcome = json.loads(self._file.read_bytes())
            if self._identity and identity == self._identity:
                return ProbeResult(**outcome)
        return None

    def remember(self, outcome: ProbeResult) -> None:
        if self._identity:
            keep_if_possible(self._file, json.dumps([self._identity, outcome._asdict()]).encode())
