"""pprof's profile.proto, compressed with gzip. A sample is a stack with its exact counts."""

import gzip
from collections.abc import Iterator
from pathlib import PurePath

from emutrace.base.text import printable
from emutrace.export.job import Job
from emutrace.export.protobuf import message, number, string, varint
from emutrace.export.stack_tree import FramePosition, StackTree, stack_tree
from emutrace.export.timeline import Exported
from emutrace.format.code import Module

# The fields of Profile. Those of the messages inside it count from 1, as `_numbers` does.
SAMPLE_TYPE, SAMPLE, MAPPING, LOCATION, FUNCTION, STRING_TABLE = range(1, 7)
DEFAULT_SAMPLE_TYPE = 14
SAMPLE_LOCATIONS, SAMPLE_VALUES, LOCATION_LINE = 1, 2, 4


def export(job: Job) -> Exported:
    tree = stack_tree(job)
    profile = b"".join(_Profile(job.reader.code.modules, job.reader.head["command"]).fields(tree))
    job.output.write(gzip.compress(profile, 3, mtime=0))
    return tree.exported


class _Profile:
    def __init__(self, modules: list[Module], command: list[str]) -> None:
        self._modules, self._programs = modules, [PurePath(each).name for each in command[:1]]
        self._strings = {"": 0}
        self._places: dict[FramePosition, int] = {}  # Each is a location and a function of this id.

    def fields(self, tree: StackTree) -> Iterator[bytes]:
        for name in ("calls", "instructions"):
            yield message(SAMPLE_TYPE, _numbers(self._string(name), self._string("count")))
        yield number(DEFAULT_SAMPLE_TYPE, self._string("instructions"))
        stacks: list[bytes] = []  # Innermost first.
        for node in tree.nodes:
            place_id = self._places.setdefault(node.place, len(self._places) + 1)
            stacks.append(varint(place_id) + (b"" if node.parent is None else stacks[node.parent]))
            if node.own or node.calls:
                values = message(SAMPLE_VALUES, varint(node.calls), varint(node.own))
                yield message(SAMPLE, message(SAMPLE_LOCATIONS, stacks[-1]), values)
        yield from self._describe_code()
        yield from (string(STRING_TABLE, text) for text in self._strings)

    def _describe_code(self) -> Iterator[bytes]:
        used = {each.module for each in self._places if each.module is not None}
        # The first mapping counts as the program.
        for module in sorted(used, key=lambda n: (self._modules[n].name not in self._programs, n)):
            name, path, build_id, *_ = self._modules[module]
            names = self._string(printable(path or name)), self._string(build_id or "")
            # Saying that it has its names and lines keeps pprof from looking for the file.
            yield message(MAPPING, _numbers(module + 1, 0, 0, 0, *names, 1, 1, 1, 1))
        for place, place_id in self._places.items():
            mapping = 0 if place.module is None else place.module + 1
            line = message(LOCATION_LINE, _numbers(place_id, place.line))
            yield message(LOCATION, _numbers(place_id, mapping), line)
            name_id, file = self._string(place.name), self._string(place.file)
            yield message(FUNCTION, _numbers(place_id, name_id, 0, file, place.line))

    def _string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))


def _numbers(*values: int) -> bytes:
    return b"".join(number(field, value) for field, value in enumerate(values, 1) if value)
