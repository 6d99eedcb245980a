"""The Firefox Profiler's processed format, which it upgrades from this version by itself.

It knows only samples. So there is one for each change of the stack, weighted by its length.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from emutrace.analysis.program_events import Event
from emutrace.base.text import printable
from emutrace.export.job import Job
from emutrace.export.lanes import Args, Edges, Label, Lane, LaneWriter, shown
from emutrace.export.timeline import Exported

VERSIONS = {"version": 27, "preprocessedProfileVersion": 48}
PER_MILLISECOND = 1e6
INSTANT, INTERVAL = 0, 1
LIBRARY_RESOURCE = 1
COLOURS = {  # By category. The first is the default.
    "other": "grey",
    "user": "yellow",
    "kernel": "orange",
    "firmware": "brown",
    "syscall": "blue",
    "interrupt": "red",
    "fault": "magenta",
    "signal": "purple",
    "guessed": "lightblue",
    "program": "green",
}
CATEGORIES = {name: index for index, name in enumerate(COLOURS)}
PLACES = ["marker-chart", "marker-table"]
MARKER_SCHEMAS = [
    {
        "name": "call",
        "display": PLACES,
        "tableLabel": "{marker.data.args}",
        "data": [{"key": "args", "label": "Arguments", "format": "string", "searchable": True}],
    },
    {
        "name": "counter",
        "display": PLACES,
        "tableLabel": "{marker.data.value}",
        "data": [{"key": "value", "label": "Value", "format": "decimal"}],
        "graphs": [{"key": "value", "type": "line-filled"}],
    },
]


def export(job: Job) -> Exported:
    return job.play(FirefoxWriter(job))


class _ThreadTables:
    def __init__(self) -> None:
        self.stacks: dict[tuple[int | None, int], int] = {}  # By the stack above, and a label.
        self.samples: list[tuple[int | None, float, int]] = []  # A stack, a time and a weight.
        self.markers: list[tuple[Label, int, int | None, dict[str, object]]] = []
        self._open: list[tuple[int, int, int, Args | None]] = []
        self._time = 0

    def follow(self, edges: Edges, labels: Sequence[Label]) -> None:
        for index, (time, ends, label) in enumerate(edges.rows()):
            top = self._open[-1][0] if self._open else None
            if time > self._time and (top is not None or self.samples):
                weight = 0 if top is None else time - self._time
                self.samples.append((top, self._time / PER_MILLISECOND, weight))
            self._time = time
            if not ends:
                stack = self.stacks.setdefault((top, label), len(self.stacks))
                self._open.append((stack, label, time, edges.args.get(index)))
                continue
            _, label, start, args = self._open.pop()
            if labels[label].category in ("syscall", "program"):
                self.markers.append(
                    (labels[label], start, time, _call(args or edges.args.get(index)))
                )

    def close(self) -> None:
        """A sample is drawn up to the next."""
        if self.samples:
            self.samples.append((None, self._time / PER_MILLISECOND, 0))


class FirefoxWriter(LaneWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._threads: dict[Lane, _ThreadTables] = defaultdict(_ThreadTables)
        self._libraries: dict[str, int] = {}

    def write_edges(self, lane: Lane, edges: Edges) -> None:
        self._threads[lane].follow(edges, self.labels)

    def write_moment(self, lane: Lane, event: Event) -> None:
        counter = {"type": "counter", "value": event.args.get("value")}
        data = _call(shown(event.args)) if event.kind == "mark" else counter
        label = Label(printable(event.name), "program")
        self._threads[lane].markers.append((label, event.time, None, dict(data)))

    def finish(self) -> None:
        for piece in self._pieces():
            self.job.write_text([piece])

    def _pieces(self) -> Iterator[str]:
        categories = [
            {"name": n, "color": c, "subcategories": ["other"]} for n, c in COLOURS.items()
        ]
        meta = {
            **VERSIONS,
            "product": self.job.title,
            "interval": 1 / PER_MILLISECOND,
            "startTime": 0,
            "processType": 0,
            "stackwalk": 1,
            "symbolicated": True,
            "usesOnlyOneStackType": True,
            "categories": categories,
            "markerSchema": MARKER_SCHEMAS,
        }
        yield f'{{"meta":{_json(meta)},"threads":[\n'
        for index, lane in enumerate(list(self._threads)):
            yield ",\n" * bool(index) + _json(self._describe(lane, self._threads.pop(lane)))
        names = ("name", "path", "debugName", "debugPath")
        unknown = {"arch": None, "breakpadId": "", "codeId": None}
        libraries = [{**dict.fromkeys(names, each), **unknown} for each in self._libraries]
        yield f'],"libs":{_json(libraries)}}}\n'

    def _describe(self, lane: Lane, thread: _ThreadTables) -> dict[str, object]:
        thread.close()
        strings: dict[str, int] = {}

        def intern(text: str) -> int:
            return strings.setdefault(text, len(strings))

        markers = [
            (
                intern(label.name),
                start / PER_MILLISECOND,
                end and end / PER_MILLISECOND,
                INSTANT if end is None else INTERVAL,
                CATEGORIES[label.category],
                data,
            )
            for label, start, end, data in sorted(thread.markers, key=lambda each: each[1])
        ]
        frames = {label: n for n, label in enumerate(dict.fromkeys(n for _, n in thread.stacks))}
        labels = [self.labels[each] for each in frames]
        modules = {m: n for n, m in enumerate(dict.fromkeys(e.module for e in labels if e.module))}
        libraries = self._libraries
        resources = [(libraries.setdefault(m, len(libraries)), intern(m)) for m in modules]
        functions = [(intern(each.name), modules.get(each.module, -1)) for each in labels]
        stacks = [
            (above, frames[n], CATEGORIES[self.labels[n].category]) for above, n in thread.stacks
        ]
        return {
            "name": lane.name,
            "processName": self.processes.get(lane.pid, ""),
            "pid": str(lane.pid),
            "tid": lane.tid,
            "isMainThread": lane.pid == lane.tid,
            "processType": "default",
            "processStartupTime": 0,
            "processShutdownTime": None,
            "registerTime": 0,
            "unregisterTime": None,
            "pausedRanges": [],
            "samples": {**_table("stack time weight", thread.samples), "weightType": "samples"},
            "markers": _table("name startTime endTime phase category data", markers),
            "stackTable": _table("prefix frame category", stacks, subcategory=0),
            "frameTable": _table(
                "func category",
                enumerate(CATEGORIES[each.category] for each in labels),
                **dict.fromkeys(
                    ("nativeSymbol", "innerWindowID", "implementation", "line", "column")
                ),
                address=-1,
                inlineDepth=0,
                subcategory=0,
            ),
            "funcTable": _table(
                "name resource",
                functions,
                **dict.fromkeys(("fileName", "lineNumber", "columnNumber")),
                isJS=False,
                relevantForJS=False,
            ),
            "resourceTable": _table("lib name", resources, host=None, type=LIBRARY_RESOURCE),
            "nativeSymbols": _table("libIndex address name functionSize", []),
            "stringArray": list(strings),
        }


def _call(args: Args | None) -> dict[str, object]:
    return {"type": "call", "args": ", ".join(f"{k}={v}" for k, v in (args or {}).items())}


def _table(names: str, rows: Iterable[Sequence[object]], **constants: Any) -> dict[str, object]:
    """A table is an object with a list for each column."""
    listed = list(rows)
    columns = {name: [row[n] for row in listed] for n, name in enumerate(names.split())}
    same = {name: [value] * len(listed) for name, value in constants.items()}
    return {"length": len(listed), **columns, **same}


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
