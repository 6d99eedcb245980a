"""How many slices a second each timeline format writes, against Perfetto's own Python builder."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import emutrace
from benchmarks.workloads import Workload
from emutrace.arch import Arch
from emutrace.export import FORMATS

TARGET = 30
BUILDER_SLICES = 200_000
OTHER_FORMATS_SHARE = 50  # They get one part in so many of the run.


def exported_per_second(recording: emutrace.Recording, path: Path, end: int | None) -> float:
    """All of the work counts: reading the recording, replay, encoding, compressing and writing."""
    began = time.perf_counter()
    exported = emutrace.open(recording.path).export(path, end=end, max_slices=0)
    return exported.slices / (time.perf_counter() - began)


def built_per_second(recording: emutrace.Recording, path: Path) -> float:
    """The builder is handed its slices, and neither compresses nor has names to spell."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent
    from perfetto.trace_builder.proto_builder import TraceProtoBuilder

    rows = (
        row for batch in recording.calls() for row in batch[["start", "end", "function"]].tolist()
    )
    slices = list(islice(rows, BUILDER_SLICES))
    began, builder = time.perf_counter(), TraceProtoBuilder()
    for start, end, function in slices:
        opening = builder.add_packet()
        opening.timestamp, opening.trusted_packet_sequence_id = start, 2
        opening.track_event.type = TrackEvent.TYPE_SLICE_BEGIN
        opening.track_event.name_iid = function + 1
        closing = builder.add_packet()
        closing.timestamp, closing.trusted_packet_sequence_id = end, 2
        closing.track_event.type = TrackEvent.TYPE_SLICE_END
    path.write_bytes(builder.serialize())
    return len(slices) / (time.perf_counter() - began)


def export_table(arch: Arch, folder: Path, rounds: int) -> Iterator[str]:
    workload = Workload.find("sqlite3", arch)
    database, load = workload.arguments(1, folder)
    command = [workload.command(1, folder)[0], database, ".output /dev/null", load]
    recording = emutrace.run(command, sysroot=workload.root, output=folder / "t", export=False)
    speeds: dict[str, list[float]] = {"Perfetto's Python builder": []}
    for _ in range(rounds):
        speeds["Perfetto's Python builder"].append(built_per_second(recording, folder / "built"))
        for each in (each for each in FORMATS.values() if each.has_time):
            end = None if each.name == "perfetto" else recording.overview.end // OTHER_FORMATS_SHARE
            speed = exported_per_second(recording, folder / f"t{each.endings[0]}", end)
            speeds.setdefault(f"`export -f {each.name}`", []).append(speed)
    builder = median(speeds["Perfetto's Python builder"])
    yield f"| sqlite3 {arch.name} | M slices a second | times the builder | target |"
    yield "|---|---:|---:|---:|"
    for title, measured in speeds.items():
        speed, target = median(measured), TARGET if "perfetto" in title else ""
        yield f"| {title} | {speed / 1e6:.2f} | {speed / builder:.1f} | {target} |"
