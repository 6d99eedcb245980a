import numpy as np

from emutrace.base.c import RecordKind, SliceFlag
from emutrace.engine.engine import Engine
from emutrace.engine.observers.slices import Slices
from tests.fuzz.grammar import made_up_code
from tests.support.events import record

TASK = record(RecordKind.TASK, 3, "IIII", 1, 1, 1, 0)
SYSCALL = record(RecordKind.SYSCALL, 0, "I48x", 1)


def flags_around_beginning(early, late):
    """Give those of the slices up to `begin_open`, and those after it."""
    engine = Engine(made_up_code())
    engine.learn_code()
    slices = Slices(engine)
    engine.run(np.array(early, np.uint32))
    slices.begin_open(engine)
    begun = slices.take_rows()["flags"].tolist()
    engine.run(np.array(late, np.uint32))
    return begun, slices.take_rows()["flags"].tolist()


def test_a_syscall_inside_another_trap_begins_its_own_slice():
    early = [*TASK, 0, *record(RecordKind.TRAP, 0, "QQ", 0, 0), 0]
    begun, ended = flags_around_beginning(early, SYSCALL + record(RecordKind.RESULT, 0, "q", 0))
    assert [each for each in begun + ended if each & SliceFlag.SYSCALL] == [SliceFlag.SYSCALL]


def test_a_syscalls_trap_that_returns_to_the_kernel_still_ends():
    early = [*TASK, *SYSCALL, *record(RecordKind.TRAP, 2, "QQ", 0, 0), 0]
    begun, ended = flags_around_beginning(early, record(RecordKind.RESUME, 0, "QQqI", 0, 0, 0, 0))
    assert len(begun) == len(ended) == 2
