"""Fills in the names and source positions that a recording lacks, from files of the same builds."""

import os
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from pathlib import Path

from emutrace.analysis.lines.source_positions import source_tables
from emutrace.analysis.names.resymbolize_jit import PERFS_NAME, add_jit_names, is_jit_file
from emutrace.analysis.names.same_build import is_that_build
from emutrace.base.errors import EmutraceError
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader
from emutrace.format.variables import VariableTable
from emutrace.symbols import Image


def add_symbols(reader: RecordingReader, place: Path) -> None:
    """`place` is an ELF file, a JIT's map, or a folder with some. The recording's file stays as
    it is."""
    if not place.exists():
        raise EmutraceError(f"{place}: no such file or folder: correct --symbols")
    if is_jit_file(place):
        add_jit_names(reader, place, must_fit=True)
        return
    maps = (each for each in sorted(place.glob("*")) if PERFS_NAME.fullmatch(each.name))
    fitting = [each for each in maps if each.is_file() and add_jit_names(reader, each, False)]
    code, has_matched = reader.code, bool(fitting)
    build_ids = {each.build_id for each in code.modules if each.build_id}
    for image in images_in(place, build_ids):
        modules = {n for n, each in enumerate(code.modules) if each.build_id == image.build_id}
        modules = {each for each in modules if is_that_build(reader, each, image)}
        has_matched |= bool(modules)
        _name_functions(code, modules, image)
        lacking = dict.fromkeys(modules - reader.sources.keys(), image)
        reader.sources.update((table.module, table) for table in source_tables(code, lacking))
        if reader.head["accesses"]:
            reader.variables.update((n, VariableTable.build(n, image.variables())) for n in modules)
    if not has_matched:
        raise EmutraceError(
            f"no build id in {place} is that of code in {reader.file.path}, or the code differs: "
            "give the files of the very build that ran (`emutrace info --json` lists their ids)"
        )


def add_symbols_to_any(readers: Sequence[RecordingReader], place: Path) -> None:
    """It is enough that one of the recordings has a use for them."""
    failures = []
    for reader in readers:
        try:
            add_symbols(reader, place)
        except EmutraceError as error:
            failures.append(error)
    if len(failures) == len(readers):
        raise failures[0]


def images_in(place: Path, build_ids: Collection[str]) -> Generator[Image, None, None]:
    inside = (Path(folder, name) for folder, _, names in os.walk(place) for name in names)
    folder, files = (place, sorted(inside)) if place.is_dir() else (place.parent, [place])
    for file in files:
        if image := Image.open(file, [folder]):
            with closing(image):
                if image.build_id in build_ids:
                    yield image


def _name_functions(code: Code, modules: Collection[int], image: Image) -> None:
    for index, function in enumerate(code.functions):
        if function.name is None and function.module in modules:
            found, _ = image.function_at(function.entry)
            if found and found.name:
                # Where no bounds were known, a piece of a function may have stood for one.
                offset = function.entry - found.entry
                name = f"{found.name}+{offset:#x}" if offset > 0 else found.name
                code.functions[index] = function._replace(name=name)
                code.aliases[index] = list(found.aliases) * (offset <= 0)
