"""Chrome's Trace Event format, as JSON with one event a line."""

import json
from collections.abc import Iterator

from emutrace.analysis.program_events import Event
from emutrace.base.text import printable
from emutrace.export.job import Job
from emutrace.export.lanes import Edges, Lane, LaneWriter, shown
from emutrace.export.timeline import Exported


def export(job: Job) -> Exported:
    job.write_text(['{"displayTimeUnit":"ns","traceEvents":[\n'])
    return job.play(ChromeWriter(job))


class ChromeWriter(LaneWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._spelled: list[str] = []  # By label.

    def write_edges(self, lane: Lane, edges: Edges) -> None:
        self._spelled += (
            _members(name=label.name, cat=label.category)
            for label in self.labels[len(self._spelled) :]
        )
        self.job.write_text(self._lines(_members(pid=lane.pid, tid=lane.tid), edges))

    def write_moment(self, lane: Lane, event: Event) -> None:
        kind = {"ph": "i", "s": "t"} if event.kind == "mark" else {"ph": "C"}
        args = shown(event.args) if event.kind == "mark" else {"value": event.args["value"]}
        place = {"pid": lane.pid, "tid": lane.tid, "cat": "program"}
        members = _members(**kind, **place, name=printable(event.name), args=args)
        self.job.write_text([f'{{"ts":{_microseconds(event.time)},{members}}},\n'])

    def finish(self) -> None:
        names = [("process_name", pid, pid, name) for pid, name in self.processes.items()]
        names += [("thread_name", each.pid, each.tid, each.name) for each in self.lanes.values()]
        # Every event has a lane, so a name follows its comma.
        lines = (
            f"{{{_members(ph='M', name=kind, pid=pid, tid=tid, args={'name': name})}}}"
            for kind, pid, tid, name in names
        )
        self.job.write_text([",\n".join(lines), "\n]}\n"])

    def _lines(self, place: str, edges: Edges) -> Iterator[str]:
        for index, (time, ends, label) in enumerate(edges.rows()):
            what = '"ph":"E"' if ends else f'"ph":"B",{self._spelled[label]}'
            args = f",{_members(args=edges.args[index])}" if index in edges.args else ""
            yield f'{{{what},"ts":{_microseconds(time)},{place}{args}}},\n'


def _microseconds(time: int) -> str:
    return f"{time // 1000}.{time % 1000:03}"


def _members(**members: object) -> str:
    return json.dumps(members, separators=(",", ":"))[1:-1]
