"""Small recordings to start from: real ones, and made-up ones of whole machines."""

import subprocess

import emutrace
from emutrace.analysis.overview import take_census
from emutrace.files import Output
from emutrace.recording import Outcome
from emutrace.replay.engine import Engine, Options
from emutrace.store.chunks import ChunkWriter, Kind
from emutrace.store.reader import RecordingReader
from emutrace.store.roster import Probe, Roster, Scope
from emutrace.store.writer import RecordingWriter
from emutrace.tracing.session import write_ending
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
    path, code, roster = folder / "made-up.emutrace", grammar.made_up_code(), Roster()
    for scope in range(4):
        roster.add_scope(Scope(scope, scope, scope, None, ("toy",) * scope, "aarch64"))
    head = {"mode": "user", "arch": "aarch64", "command": ["toy"], "qemu": "7.2.0"}
    if in_system:
        probes = dict(enumerate(map(Probe, ("irq", "softirq", "io_uring") * 4)))
        roster.describe_machine(release="6.1.0", probes=probes, io_uring_operations={0: "NOP"})
        head |= {"mode": "system", "machine": {"kernel": "6.1", "cpus": 1, "seed": 1, "shift": 0}}
    engine, events = Engine(code, Options()), grammar.events_from(grammar.sample(seed, in_system))
    engine.learn_code()
    with Output(path) as output:
        writer = RecordingWriter(output, code, roster, True, None)
        writer.file.write_json(Kind.HEAD, {**head, "accesses": True, "started_ns": 0})
        for half in (events[:60], events[60:]):
            engine.run_phrases(writer.add_events(grammar.words_of(half)))
            totals = engine.totals()
            writer.add_checkpoint(engine.save(), totals.time, totals.instructions)
        writer.finish_events(totals.time, totals.instructions)
        writer.file.write_json(Kind.CONSOLE, "a line\n")
        output.publish()
    with path.open("ab") as file:
        census = take_census(RecordingReader(path), None)
        write_ending(ChunkWriter(file, is_new=False), *census, Outcome(0), {})
    return path.read_bytes()
