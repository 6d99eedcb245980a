"""One Perfetto trace of several runs, each with processes of its own, on one time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from emutrace.analysis.program_events import Event
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.output import Output
from emutrace.compare.divergence import Side
from emutrace.compare.result import Comparison
from emutrace.engine.engine import WHOLE_RUN, Rows
from emutrace.engine.observers.syscalls import SyscallBatch
from emutrace.export import perfetto_fields as fields
from emutrace.export.perfetto import PerfettoWriter
from emutrace.export.protobuf import string
from emutrace.export.timeline import DEFAULT_MAX_SLICES, Track, export_timeline
from emutrace.format.processes import ProcessTable

ID_STEP = 10_000_000  # Above Linux's highest pid, and leaves the true one readable.


@dataclass
class _RunProcessTable(ProcessTable):
    label: str = ""

    def thread_name(self, process_image: int, tid: int) -> str:
        return self.thread_names.get((process_image, tid % ID_STEP)) or super().program_name(
            process_image
        )

    def program_name(self, process_image: int) -> str:
        arch = self.process_images[process_image].arch
        return f"{self.label}: {super().program_name(process_image)} ({arch})"


class _RunWriter(PerfettoWriter):
    def write(self, track: Track, slices: Rows, syscalls: SyscallBatch) -> None:
        step = self.id_offset
        pid, tid = (track.pid + step, track.tid + step) if track.pid else (0, track.tid)
        super().write(track._replace(id=track.id + step, pid=pid, tid=tid), slices, syscalls)

    def write_kernel_events(self, events: Rows) -> None:
        """Perfetto has CPU tracks for one machine only."""

    def write_program_events(self, events: Sequence[Event]) -> None:
        """Their tracks are by process, and runs of a machine have the same pids."""

    def mark(self, side: Side) -> None:
        if side.pid:
            uuid = fields.thread_uuid(side.pid + self.id_offset, side.tid + self.id_offset)
            name = string(fields.EVENT_NAME, "first divergence")
            action = fields.annotation("action", side.action)
            self._packets.event(side.time, uuid, fields.INSTANT, name, action)


def write_combined_trace(
    recordings: Sequence[RecordedRun], comparison: Comparison, path: Path
) -> None:
    sides = [side for each in comparison.divergences if each for side in each.sides]
    with Output(path) as output:
        for index, (recording, run) in enumerate(zip(recordings, comparison.runs, strict=True)):
            reader = recording.reader
            process_table = _RunProcessTable(**vars(reader.process_table), label=run.label)
            writer = _RunWriter(output, reader.code, process_table)
            writer.id_offset = index * ID_STEP
            for side in {
                each.time: each for each in sides if each.recording == run.recording
            }.values():
                writer.mark(side)
            budget = DEFAULT_MAX_SLICES // len(recordings)
            export_timeline(reader, writer, WHOLE_RUN, budget, "instructions", recording.progress)
        output.publish()
