"""Small recordings to start from: real ones, and made-up ones of whole machines."""

import subprocess

import emutrace
from emutrace.analysis.overview import build_overview
from emutrace.analysis.recorded_run import Outcome
from emutrace.base.output import Output
from emutrace.capture.session import write_ending
from emutrace.engine.engine import Engine
from emutrace.format.chunks import ChunkKind, ChunkWriter
from emutrace.format.processes import Probe, ProcessImage, ProcessTable
from emutrace.format.reader import RecordingReader
from emutrace.format.writer import RecordingWriter
from tests.fuzz import grammar
from tests.support import CHECKOUT, PROGRAMS


def small_program(folder, level="-O1"):
    source, include = PROGRAMS / "process/everything.c", CHECKOUT / "emutrace/include"
    flags = ("-g", level, "-static", "-pthread", f"-I{include}")
    subprocess.run(["aarch64-linux-gnu-gcc", *flags, source, "-o", folder / "small"], check=True)
    return folder / "small"


def real_recordings(folder):
    program = small_program(folder)
    for options in ({"mem": True}, {"start_at": "work"}):
        given = {"output": folder / "real", "export": False, "environment": {}, **options}
        yield emutrace.run(program, **given).path.read_bytes()


def made_up_recording(folder, seed, in_system):
    path, code, process_table = folder / "made-up.emutrace", grammar.made_up_code(), ProcessTable()
    for process_image in range(4):
        process_table.add_process_image(
            ProcessImage(
                process_image,
                process_image,
                process_image,
                None,
                ("toy",) * process_image,
                "aarch64",
            )
        )
    head = {"mode": "user", "arch": "aarch64", "command": ["toy"], "qemu": "7.2.0"}
    if in_system:
        probes = dict(enumerate(map(Probe, ("irq", "softirq", "io_uring") * 4)))
        process_table.describe_machine(
            release="6.1.0", probes=probes, io_uring_operations={0: "NOP"}
        )
        head |= {"mode": "system", "machine": {"kernel": "6.1", "cpus": 1, "seed": 1, "shift": 0}}
    engine, events = (
        Engine(code),
        grammar.events_from(grammar.sample(seed, in_system)),
    )
    engine.learn_code()
    with Output(path) as output:
        writer = RecordingWriter(output, code, process_table, True, None)
        writer.file.write_json(ChunkKind.HEAD, {**head, "accesses": True, "started_ns": 0})
        for half in (events[:60], events[60:]):
            engine.run_phrases(writer.add_events(grammar.words_of(half)))
            totals = engine.totals()
            writer.add_checkpoint(engine.save(), totals.time, totals.instructions)
        writer.finish_events(totals.time, totals.instructions)
        writer.file.write_json(ChunkKind.CONSOLE, "a line\n")
        output.publish()
    with path.open("ab") as file:
        overview_builder = build_overview(RecordingReader(path), None)
        write_ending(ChunkWriter(file, is_new=False), overview_builder, Outcome(0), {})
    return path.read_bytes()
