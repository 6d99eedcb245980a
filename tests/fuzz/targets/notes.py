"""A whole session, told nonsense by the plugin's notes. It must end in a recording that opens.

An input is a byte that chooses user or system mode, and then the notes.
"""

import struct
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

from emutrace import arch
from emutrace.analysis.recorded_run import Outcome
from emutrace.base.c import FileStep, RecordKind
from emutrace.base.errors import BadRecording
from emutrace.capture.session import Session
from emutrace.recording import Recording
from emutrace.user import processes
from emutrace.user.execs import Execs
from emutrace.user.launcher import Launcher
from emutrace.user.naming.process_code import CodeOrigins
from emutrace.user.options import Launch, RunOptions
from emutrace.vm.naming.software import Software
from emutrace.vm.notes import MachineNotes
from tests.fuzz import mutations
from tests.fuzz.recordings import small_program
from tests.fuzz.targets.ring import writer_here
from tests.support.events import record

WATCHED = ("emutrace.user.processes", "emutrace.capture.block_table", "emutrace.arch")
WATCHED += ("emutrace.user.naming.process_code", "emutrace.user.naming.held_files")
WATCHED += ("emutrace.vm.notes", "emutrace.vm.naming.software")
LONGEST = 8192
GUEST = arch.by_name("aarch64")
BL, RET, NOP = 0x94000001, 0xD65F03C0, 0xD503201F


def packed(*records):
    return b"".join(struct.pack(f"<{len(each)}I", *each) for each in records)


def seeds(folder):
    def block(address, last):
        return record(RecordKind.BLOCK, 0, "8xIQI2BII2x", 1, address, 2, 4, 4, NOP, last)

    blocks = [block(0x400600 + 8 * n, (BL, RET, NOP)[n % 3]) for n in range(6)]
    common = (
        record(RecordKind.NAME, 0, "8xII16s", 1, 7, b"name"),
        record(RecordKind.DEATH, 11, "8xI", 1),
    )
    yield b"\0" + packed(
        record(RecordKind.PROCESS_IMAGE, 0, "8xIII", 1, 0, 7),
        record(RecordKind.FILE, FileStep.PIECE, "8xIIIiQQQ8s", 1, 0, 0, 3, 2, 0, 0, b"\x7fELF"),
        record(RecordKind.FILE, FileStep.SENT, "8xIIIiQQQ8s", 1, 0, 0, 3, 2, 0, 1 << 16, b"/small"),
        record(RecordKind.MAP, 0, "8xIQQQQ", 1, 0x400000, 0x500000, 0, 2),
        *blocks[:3],
        record(RecordKind.PAGE, 0, "8xIQ4608x", 1, 0x400000),
        record(RecordKind.JIT, 0, "8xIQQQ", 1, 0x400600, 1, 0),
        *blocks[3:],
        record(RecordKind.PROCESS_IMAGE, 0, "8xIII", 2, 1, 0),
        record(RecordKind.PROCESS_IMAGE, 0, "8xIII", 2, 1, 8),
        record(RecordKind.EXEC, 4, "8xIII", 2, 0, 7),
        record(RecordKind.MESSAGE, 0, "8xI", 1),
        *common,
    )
    yield b"\1" + packed(
        record(RecordKind.PROCESS_IMAGE, 2, "8xIII8s", 1, 0, 7, b"a\0word"),
        record(RecordKind.PROCESS_IMAGE, 1, "8xIII", 2, 1, 8),
        record(RecordKind.PAGE, 0, "8xIQ64x", 1, 0x400000),
        *blocks,
        record(RecordKind.ALIAS, 0, "8xIQI", 1, 0x9000, 2),
        record(RecordKind.QUESTION, 8, "8xIQII", 1, 1 << 63, NOP, RET),
        record(RecordKind.MESSAGE, 0, "8xI8s", 1, b"start"),
        *common,
    )


def check(data):
    program = Path("small") if Path("small").exists() else small_program(Path())
    try:
        recording = record_notes(program.absolute(), any(data[:1]), data[1:])
        recording.info(), recording.stacks(), recording.profile()
    except BadRecording as error:
        raise AssertionError("we wrote what we refuse") from error


def record_notes(program, is_machine, data):
    request = RunOptions(command=(str(program),), output="notes", export=True)
    notes = [
        each
        for each in mutations.split_events(data)
        if len(each) > 12 and each[3] >> 2 >= 32 + RecordKind.PROCESS_IMAGE
    ]
    with ExitStack() as resources:
        # Nothing of the host's is opened or attached on a note's word: only our own program.
        resources.enter_context(mock.patch.object(Execs, "_answer"))
        session = Session(request, resources, print)
        if is_machine:
            read = MachineNotes(session, GUEST, Software(None)).read
        else:
            origins = CodeOrigins(
                session.drain, session.block_table, session.modules, lambda _: program
            )
            resources.callback(origins.close)
            parts = (session.process_table, origins)
            execs = Execs(session.drain, _launcher(request, Launch()), resources, print)
            read = processes.Processes(session.drain, execs, *parts).read_notes
        session.write_head(mode="user", arch=GUEST.name, command=["small"], qemu="7.2.0")
        writer = resources.enter_context(writer_here().attached(session.drain))
        task = record(RecordKind.TASK, 1 + 2 * is_machine, "IIII", 1, 7, 7, 0)
        blocks = [[n] for n in range(sum(each[3] >> 2 == 32 + RecordKind.BLOCK for each in notes))]
        writer.start(b"".join(notes) + packed(task, *blocks))
        writer.is_done(waits=True)
        session.drain_once(read)
        return Recording(session.finish(Outcome(0), {}).recording.reader)


def mutate(data, dice):
    return data[:1] + mutations.changed_events(data[1:], dice)


_launcher = cache(Launcher)
