"""speedscope's own format: one evented profile for each lane."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from emutrace.analysis.program_events import Event
from emutrace.export.job import Job
from emutrace.export.lanes import Edges, Lane, LaneWriter
from emutrace.export.timeline import Exported

SCHEMA = "https://www.speedscope.app/file-format-schema.json"  # It identifies the format.


def export(job: Job) -> Exported:
    return job.play(SpeedscopeWriter(job))


class SpeedscopeWriter(LaneWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._edges: dict[Lane, list[Edges]] = defaultdict(list)

    def write_edges(self, lane: Lane, edges: Edges) -> None:
        self._edges[lane].append(replace(edges, args={}))

    def write_moment(self, lane: Lane, event: Event) -> None:
        """The format has neither marks nor counters."""

    def finish(self) -> None:
        self.job.write_text(self._pieces())

    def _pieces(self) -> Iterator[str]:
        lanes = sorted(self._edges, key=lambda each: (each.pid, each.tid))
        sizes = [sum(len(edges.times) for edges in self._edges[lane]) for lane in lanes]
        frames = [{"name": each.name, "file": each.module} for each in self.labels]
        head = {
            "$schema": SCHEMA,
            "exporter": "emutrace",
            "name": self.job.title,
            "activeProfileIndex": sizes.index(max(sizes)) if sizes else 0,
            "shared": {"frames": frames},
        }
        yield _left_open(head, "profiles")
        for index, lane in enumerate(lanes):
            yield ",\n" * bool(index)
            yield from self._profile(lane, self._edges[lane])
        yield "]}\n"

    def _profile(self, lane: Lane, batches: list[Edges]) -> Iterator[str]:
        head = {
            "type": "evented",
            "name": f"{lane.name} (process {lane.pid}, thread {lane.tid})",
            "unit": "nanoseconds" if self.job.clock == "wall" else "none",
            "startValue": int(batches[0].times[0]),
            "endValue": int(batches[-1].times[-1]),
        }
        yield _left_open(head, "events")
        comma, open_frames = "", list[int]()
        for edges in batches:
            for time, ends, frame in edges.rows():
                if ends:  # It must name the frame that was opened, which may since be a guess.
                    frame = open_frames.pop()
                else:
                    open_frames.append(frame)
                yield f'{comma}{{"type":"{"OC"[ends]}","at":{time},"frame":{frame}}}'
                comma = ","
        yield "]}"


def _left_open(members: object, last_key: str) -> str:
    """Spell an object whose last member is a list that is still to come."""
    return f'{json.dumps(members)[:-1]},"{last_key}":[\n'
