"""Callgrind's format: the executions of each instruction, and the cost of each call site."""

from collections import defaultdict
from collections.abc import Iterator

from emutrace.analysis.lines.instruction_counts import instruction_counts
from emutrace.base.c import NO_BLOCK
from emutrace.base.text import printable
from emutrace.engine.engine import Rows
from emutrace.engine.observers.call_sites import CallSites
from emutrace.engine.playback import Playback
from emutrace.export.job import Job
from emutrace.export.timeline import Exported
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader

UNKNOWN = "???"

Calls = dict[tuple[int, int], list[int]]  # By address and callee: how many, and their cost.


def export(job: Job) -> Exported:
    playback = Playback(job.reader, job.window)
    call_sites = CallSites(playback.engine)
    rows = instruction_counts(playback, job.progress).by_address()
    costs: dict[int, list[tuple[int, int]]] = defaultdict(list)  # By function.
    for function, address, count in rows[["function", "address", "count"]].tolist():
        costs[function].append((address, count))
    calls, speller = _calls(job.reader.code, call_sites.sites()), _NameCompressor(job.reader, costs)
    head = ["# callgrind format", "version: 1", "creator: emutrace", f"cmd: {job.title}"]
    head += ["positions: instr line", "events: Ir", f"summary: {rows['count'].sum()}"]
    job.write_text(f"{line}\n" for line in head)
    functions = sorted(costs.keys() | calls.keys())
    job.write_text(
        f"{line}\n"
        for each in functions
        for line in speller.lines(each, costs.get(each, []), calls[each])
    )
    return Exported(len(functions), unit="function")


def _calls(code: Code, sites: Rows) -> dict[int, Calls]:
    """By caller. Several blocks may hold the same site."""
    found: dict[int, Calls] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for calls, total, block, instruction, caller, callee in sites.tolist():
        module, address, _ = code.functions[caller]
        if block != NO_BLOCK:
            loaded, placement = code.locate(block, instruction)
            if placement.module == module:
                address = (loaded - placement.bias) % 2**64
        sums = found[caller][address, callee]
        sums[0] += calls
        sums[1] += total
    return found


class _NameCompressor:
    def __init__(self, reader: RecordingReader, costs: dict[int, list[tuple[int, int]]]) -> None:
        self._code, self._sources, self._costs = reader.code, reader.sources, costs
        self._ids: dict[str, dict[tuple[str, int], int]] = defaultdict(dict)

    def lines(self, function: int, costs: list[tuple[int, int]], calls: Calls) -> Iterator[str]:
        module, (_, file, _) = self._code.functions[function].module, self._home(function)
        yield ""
        yield f"ob={self._module(function)}"
        yield f"fl={self._name('file', file)}"
        yield f"fn={self._function(function)}"
        own = ((address, -1, 0, count) for address, count in costs)
        made = ((*site, *sums) for site, sums in calls.items())
        for address, callee, count, cost in sorted([*own, *made]):
            here, line = self._position(module, address)
            if here != file:  # Inlined code.
                file = here
                yield f"fi={self._name('file', file)}"
            if callee >= 0:
                entry, its_file, its_line = self._home(callee)
                yield f"cob={self._module(callee)}"
                if its_file != file:  # callgrind_annotate would take it for another file.
                    yield f"cfi={self._name('file', its_file)}"
                yield f"cfn={self._function(callee)}"
                # With no calls, readers take the cost for the caller's own.
                yield f"calls={max(count, 1)} {entry:#x} {its_line}"
            yield f"{address:#x} {line} {cost}"

    def _module(self, function: int) -> str:
        module = self._code.modules[self._code.functions[function].module]
        return self._name("module", module.path or module.name)

    def _function(self, function: int) -> str:
        """KCachegrind binds a number to one file's function, so namesakes each need their own."""
        return self._name("function", self._code.function_name(function), function)

    def _home(self, function: int) -> tuple[int, str, int]:
        """Positions are known only for code that ran, which the entry may not have."""
        module, entry, _ = self._code.functions[function]
        ran = [address for address, _ in self._costs.get(function, ())[:1]]
        table = self._sources.get(module)
        chain = table.at(max([entry, *ran])) if table and ran else ()
        return (entry, chain[0].file or UNKNOWN, chain[0].line) if chain else (entry, UNKNOWN, 0)

    def _position(self, module: int, address: int) -> tuple[str, int]:
        chain = self._sources[module].at(address) if module in self._sources else ()
        return (chain[-1].file or UNKNOWN, chain[-1].line) if chain else (UNKNOWN, 0)

    def _name(self, kind: str, text: str, owner: int = 0) -> str:
        """Spell it out once. The number in front also keeps any text from passing for syntax."""
        ids = self._ids[kind]
        if (text, owner) in ids:
            return f"({ids[text, owner]})"
        ids[text, owner] = len(ids) + 1
        return f"({ids[text, owner]}) {printable(text) or UNKNOWN}"
