"""Every observer, for tests that treat them all alike."""

import numpy as np

from emutrace.base import c
from emutrace.engine.observers.accesses import Accesses
from emutrace.engine.observers.block_counts import BlockCounts
from emutrace.engine.observers.block_log import BlockLog
from emutrace.engine.observers.call_sites import CallSites
from emutrace.engine.observers.call_tree import CallTree
from emutrace.engine.observers.fingerprint import Fingerprint
from emutrace.engine.observers.instruction_runs import InstructionRuns
from emutrace.engine.observers.kernel_events import KernelEvents
from emutrace.engine.observers.memory_notes import MemoryNotes
from emutrace.engine.observers.memory_steps import MemorySteps
from emutrace.engine.observers.moment import Moment
from emutrace.engine.observers.run_log import RunLog
from emutrace.engine.observers.site_totals import SiteTotals
from emutrace.engine.observers.slices import Slices
from emutrace.engine.observers.steps import Steps
from emutrace.engine.observers.syscalls import Syscalls
from emutrace.engine.observers.task_spans import TaskSpans
from emutrace.engine.observers.thread_ends import ThreadEnds
from emutrace.engine.observers.wall_times import WallTimes
from emutrace.format.inputs import Inputs

# How to attach each, and to take its arrays from a finished engine.
OBSERVERS = {
    "slices": (Slices, lambda it: (it.take_rows(), it.take_tracks(), it.take_syscalls().rows)),
    "syscalls": (lambda e: Syscalls(e, True), lambda it: (it.take().rows, it.take_stacks())),
    "thread_ends": (ThreadEnds, ThreadEnds.take),
    "kernel_events": (KernelEvents, lambda it: [it.take_rows()]),
    "wall_times": (WallTimes, lambda it: [it.take_rows()]),
    "call_tree": (lambda e: CallTree(e, most_nodes=20), lambda it: [it.nodes()]),
    "call_sites": (CallSites, lambda it: [it.sites()]),
    "site_totals": (SiteTotals, lambda it: [it.totals]),
    "block_counts": (BlockCounts, lambda it: [it.counts()]),
    "block_log": (BlockLog, lambda it: [it.take_rows()]),
    "run_log": (RunLog, lambda it: [it.take_rows()]),
    "task_spans": (TaskSpans, TaskSpans.take),
    "fingerprint": (Fingerprint, lambda it: [it.take_rows()]),
    "moment": (Moment, Moment.take),
    "instruction_runs": (InstructionRuns, lambda it: it.take(is_finished=True)),
    "accesses": (Accesses, lambda it: [it.take_rows()]),
    "memory_steps": (MemorySteps, MemorySteps.take),
    # When and how often a placement is noted depends on how many blocks run at once.
    "memory_notes": (
        lambda e: MemoryNotes(e, True),
        lambda it: [np.unique(it.take_rows()["first"])],
    ),
}


def attach(engine, names):
    return {name: OBSERVERS[name][0](engine) for name in names}


def answers(engine, observers):
    """Finish the engine, and give all that it and the observers of `attach` found, by name."""
    engine.finish()
    found = {name: OBSERVERS[name][1](each) for name, each in observers.items()}
    return {**found, "engine": [engine.functions()]}


def steps_of(engine, phrased):
    """This observer runs the engine itself, and only on phrases, so it has no row above."""
    no_inputs = Inputs(np.empty(0, c.Op.dtype), b"")
    return Steps(engine).of_chunk(engine, phrased, no_inputs, lambda: None)


def as_lists(found):
    return {name: [each.tolist() for each in arrays] for name, arrays in found.items()}
