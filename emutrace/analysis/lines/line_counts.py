"""How often each source line ran, as gcov counts: once for each visit, and each round of a loop.

A compiler may spread one visit over several places, or copy a line to several. So each count is
carried along the function's flow graph, and a place adds only what did not reach it that way.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from emutrace.analysis.lines.disassembly import Disassembler
from emutrace.analysis.lines.flow_graph import BasicBlock, CountedInstruction, flow_graph, step_at
from emutrace.format.sources import Chain, SourceTable

FileLine = tuple[str, int]
Statement = tuple[str, int, int]  # With its column.
Key = TypeVar("Key", bound=Hashable)
WHOLE_CALL = -1  # In place of a line: all those of an inlined call.


class InlinedLine(NamedTuple):
    """A line in one inlined call, or in the function itself."""

    chain: Chain
    twins: tuple[tuple[int, int], ...]  # Which of the calls that have this chain, by depth.


class Counts(NamedTuple):
    lines: Counter[FileLine]
    inlined_calls: Counter[tuple[str, str]]  # By file and function.


class LineCounter:
    """For the functions of one module."""

    def __init__(self, table: SourceTable, decoder: Disassembler) -> None:
        self._decoder, self._chain_at = decoder, lru_cache(1 << 14)(table.at)
        self._twin_ranges = table.twins
        self._twins: dict[int, set[tuple[int, int]]] = defaultdict(set)  # By address.
        self._marks: dict[int, list[Statement]] = defaultdict(list)
        self._strays: set[int] = set()  # Addresses whose position is not to be believed.
        for address, file, line, column in table.statements.tolist():
            self._marks[address].append((table.strings[file] or "", line, column))
        self._marked = {each[:2] for marks in self._marks.values() for each in marks}
        self._marks.pop(0, None)
        self._is_plain: dict[FileLine, bool] = {}
        for compiler, files in table.units:
            for place in ((file, line) for file, lines in files.items() for line in lines):
                self._is_plain[place] = "-O0" in compiler and self._is_plain.get(place, True)

    def is_marked(self, place: FileLine) -> bool:
        """Such a line may run although it has no instruction of its own."""
        return place in self._marked

    def is_estimated(self, place: FileLine) -> bool:
        """An optimizer may move, merge or drop a line's code and leave no trace of that."""
        return not self._is_plain.get(place)

    def _graph(self, rows: NDArray[Any]) -> list[BasicBlock]:
        addresses, (starts, ends) = rows["address"].tolist(), self._twin_ranges.T[:2]
        is_near = (starts <= rows["address"][-1]) & (ends > rows["address"][0])
        for start, end, depth, number in self._twin_ranges[is_near].tolist():
            for address in addresses[bisect_left(addresses, start) : bisect_left(addresses, end)]:
                self._twins[address].add((depth, number))
        listed = rows[["block", "index", "address", "count"]].tolist()
        return flow_graph([step_at(self._decoder, *row) for row in listed])

    def count(self, rows: NDArray[Any]) -> Counts:
        """Take one function's rows of INSTRUCTION, by address."""
        nodes = self._graph(rows)
        for node in nodes:
            self._trim_inlined_calls(node)
        counts, calls = Counter[FileLine](), Counter[tuple[str, str]]()
        for (chain, _), count in self._by_instructions(nodes).items():
            function, file, line = chain[-1]
            if line != WHOLE_CALL:
                counts[file, line] += count
            elif function and function != chain[-2].function:  # GCC says that of f.part.0.
                calls[file, function] += count
        marks = {node: list(self._marks_in(node)) for node in nodes if self._marks}
        unsure = {each[:2] for found in marks.values() for each, runs in found if runs is None}
        sure = Counter(dict.fromkeys((counts.keys() & self._marked) - unsure, 0))
        for (file, line, _), count in _by_marks(marks, self._functions(nodes)).items():
            if (file, line) not in unsure:
                sure[file, line] = max(count, sure[file, line])
        return Counts(Counter({**counts, **sure}), calls)

    def _trim_inlined_calls(self, node: BasicBlock) -> None:
        """In `a ? f() : g()`, GCC counts what prepares g to the inlined f. Without an optimizer,
        nothing jumps from outside an inlined call into its middle."""
        first, sources = node.steps[0], [edge.source.steps[-1] for edge in node.edges_in]
        for call in self._levels(first)[1::2] if sources else ():
            callers = call.chain[:-1]
            goes_on = self._chain_at(first.address - 1)[: len(call.chain)][:-1] == callers
            goes_on &= first.address not in self._twin_ranges[:, 0]
            is_entered = all(each.target and call not in self._levels(each) for each in sources)
            if goes_on and is_entered and not self.is_estimated(callers[-1][1:]):
                self._strays |= {each.address for each in node.steps if call in self._levels(each)}

    def _levels(self, step: CountedInstruction) -> list[InlinedLine]:
        """The inlined calls that led to an instruction and their lines, and last its own line."""
        chain, twins = self._chain_at(step.address), sorted(self._twins.get(step.address, ()))
        levels = []
        for depth, line in enumerate(() if step.address in self._strays else chain):
            which = tuple(each for each in twins if each[0] <= depth)
            if depth:
                levels.append(InlinedLine((*chain[:depth], line._replace(line=WHOLE_CALL)), which))
            levels.append(InlinedLine(chain[: depth + 1], which))
        return levels

    def _by_instructions(self, nodes: Sequence[BasicBlock]) -> Counter[InlinedLine]:
        """A visit lasts until a loop starts its next round."""
        levels = {n: {each for step in n.steps for each in self._levels(step)} for n in nodes}
        last_seen = {level: node for node in nodes for level in levels[node]}
        counts, carried = Counter[InlinedLine](), dict[BasicBlock, Counter[InlinedLine]]()
        tested: set[InlinedLine] = set()
        for node in nodes:
            visiting = _arriving(node, carried)
            rounds = [edge for edge in node.edges_in if edge.is_back]
            # An optimizer copies a loop's test to before the loop, and moves it to its end.
            for level in tested & visiting.keys() if rounds else ():
                del visiting[level]
            for edge in rounds:  # A loop in an inlined call does not repeat the call.
                for level in levels[node].intersection(self._levels(edge.source.steps[-1])[:-1]):
                    visiting[level] += edge.count
            for level in levels[node]:
                counts[level] += max(node.count - visiting[level], 0)
                visiting[level] = node.count
                if last_seen[level] is node:
                    del visiting[level]
            last = node.steps[-1]
            if last.goes_on and last.target is not None:
                own = self._levels(last)[-1:]
                tested.update(each for each in own if self.is_estimated(each.chain[-1][1:]))
            carried[node] = visiting
        for node in nodes:  # Where many edges meet, too much may have been carried.
            for level in {each for step in node.steps for each in self._levels(step)[-1:]}:
                counts[level] = max(counts[level], node.count)
        return counts

    def _marks_in(self, node: BasicBlock) -> Iterator[tuple[Statement, int | None]]:
        """Each with its runs, or None if those can't be told.

        A mark at the very end of one node has the address of the next, which others may jump to.
        The code of its line shows which of the two it belongs to."""
        first = self._marks.get(node.steps[0].address, [])
        edge = next((each for each in node.edges_in if not each.is_jump), None)
        fallen, early, late = edge.count if edge else 0, 0, 0
        if first and node.edges_in and fallen < node.count:
            here, there = self._lines(node), self._lines(edge.source) if edge else ()
            late = next((n for n, each in enumerate(first) if each[:2] in here), len(first))
            early = max((n + 1 for n, e in enumerate(first[:late]) if e[:2] in there), default=0)
        for number, each in enumerate(first):
            yield each, fallen if number < early else None if number < late else node.count
        for step in node.steps[1:]:
            yield from ((each, node.count) for each in self._marks.get(step.address, ()))

    def _lines(self, node: BasicBlock) -> set[FileLine]:
        return {each[1:] for step in node.steps for each in self._chain_at(step.address)}

    def _functions(self, nodes: Sequence[BasicBlock]) -> Callable[[FileLine], object]:
        """A mark does not say whose it is, so it goes to the nearest line that has code."""
        lines = {e for n in nodes for s in n.steps for e in self._chain_at(s.address)}
        known = sorted((file, line, function or "") for function, file, line in lines)

        @cache
        def function_of(place: FileLine) -> object:
            at = bisect_right(known, place)
            near = [each for each in known[max(at - 1, 0) : at + 1] if each[0] == place[0]]
            return min(near, key=lambda each: abs(each[1] - place[1]))[2] if near else place[0]

        return function_of


def _by_marks(
    marks: dict[BasicBlock, list[tuple[Statement, int | None]]],
    function_of: Callable[[FileLine], object],
) -> Counter[Statement]:
    """A visit lasts until its function's next statement, since those of a macro share a column."""
    counts, carried = Counter[Statement](), dict[BasicBlock, Counter[Statement]]()
    for node, found in marks.items():
        visiting = _arriving(node, carried)
        for statement, runs in found:
            count = node.count if runs is None else runs
            counts[statement] += max(count - visiting[statement], 0)
            for other in list(visiting):
                if other != statement and function_of(other[:2]) == function_of(statement[:2]):
                    visiting[other] = min(visiting[other], node.count - count)
            visiting[statement] = max(count, visiting[statement])
            visiting = +visiting
        carried[node] = visiting
    return counts


def _arriving(node: BasicBlock, carried: dict[BasicBlock, Counter[Key]]) -> Counter[Key]:
    """How many of the node's runs may be in the middle of each visit."""
    visiting = Counter[Key]()
    for edge in node.edges_in:
        if not edge.is_back:
            for key, count in carried[edge.source].items():
                visiting[key] += min(count, edge.count)
    return visiting
