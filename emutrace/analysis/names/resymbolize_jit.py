"""Names generated code by a perf map or a jitdump that is given after the run."""

import re
from pathlib import Path

import numpy as np

from emutrace.analysis.lines.source_positions import source_tables
from emutrace.analysis.names.jit_names import AT_THE_END, Announced, owners_of_blocks
from emutrace.analysis.names.jit_renaming import JitSources, rename_blocks
from emutrace.base.c import BlockFlag
from emutrace.base.errors import EmutraceError
from emutrace.base.intervals import PAGE
from emutrace.format.code import ANONYMOUS, Code
from emutrace.format.generated import Change, CodeHistory, histories_in
from emutrace.format.reader import RecordingReader
from emutrace.symbols.perf_map import BYTE_ORDERS, LINE, jit_functions_in

PERFS_NAME = re.compile(r"perf-(\d+)\.map|jit-(\d+)\.dump")


def is_jit_file(path: Path) -> bool:
    if not path.is_file():
        return False
    start = _read(path, 1 << 16)
    return start[:4] in BYTE_ORDERS or (b"\0" not in start and bool(LINE.search(start)))


def add_jit_names(reader: RecordingReader, path: Path, must_fit: bool) -> bool:
    """A file that still has the name that perf gave it is for that process alone."""
    code, named = reader.code, PERFS_NAME.fullmatch(path.name)
    pid = named and int(named[1] or named[2])
    process_images = {
        each.id
        for each in reader.process_table.process_images.values()
        if not pid or each.pid == pid
    }
    if not process_images and must_fit:
        raise EmutraceError(
            f"{path} is of process {pid}, which is not in {reader.file.path}: give the map of "
            "the very run, or rename this one if it is"
        )
    histories = histories_in(reader) or [
        _one_history(code, each) for each in sorted(process_images)[:1]
    ]
    names = [Announced(AT_THE_END, each) for each in jit_functions_in(_read(path))]
    owners = owners_of_blocks(code, histories, dict.fromkeys(process_images, names))
    if not any(owners.values()) and must_fit:
        raise EmutraceError(
            f"{path} names no generated code that ran in {reader.file.path}: give the map of the "
            "very run"
        )
    lacks_name = (code.blocks()["flags"] & int(BlockFlag.UNBOUNDED)).tolist()
    rename_blocks(code, {each: name for each, name in owners.items() if name and lacks_name[each]})
    for table in source_tables(code, JitSources.by_module(code, owners)):
        reader.sources.setdefault(table.module, table)
    return any(owners.values())


def _one_history(code: Code, process_image: int) -> CodeHistory:
    """Take all code without a file for one process's, and see from its bytes when it changed."""
    anonymous = [number for number, each in enumerate(code.modules) if each.name == ANONYMOUS]
    blocks = np.flatnonzero(np.isin(code.block_placements()[0], anonymous)).tolist()
    history, memory = CodeHistory(process_image, 0, blocks=blocks), dict[int, int]()
    for block in blocks:
        address, _, raw = code.block_code(block)
        new = dict(enumerate(raw[: PAGE - address % PAGE], address))
        if mask := sum(1 << at % PAGE for at, byte in new.items() if memory.get(at, byte) != byte):
            history.changes.append(Change.in_page(block, address - address % PAGE, mask))
        memory |= new
    return history


def _read(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise EmutraceError(f"cannot read {path} ({error.strerror}): correct --symbols") from None
