"""The classes of what the API gives, for annotations. docs/python.md describes them."""

from dataclasses import dataclass, replace

from emutrace.analysis.calls import Function, Functions
from emutrace.analysis.instruction_log import Access, Instruction
from emutrace.analysis.lines.annotation import AnnotatedFunction, LineCost
from emutrace.analysis.lines.disassembly import Disassembled
from emutrace.analysis.memory.contents import Contents
from emutrace.analysis.memory.counters import MemoryCounter
from emutrace.analysis.memory.writes import Write
from emutrace.analysis.overview import Overview, Process, Thread
from emutrace.analysis.profile import Caller, FunctionCost, TreeNode
from emutrace.analysis.program_events import Event
from emutrace.analysis.races.locks import LockUse
from emutrace.analysis.races.search import NestedLock, Race, RaceReport, RacingAccess
from emutrace.analysis.recorded_run import Outcome
from emutrace.analysis.stacks import Frame, ThreadStack
from emutrace.analysis.syscall_log import Syscall
from emutrace.check.verdict import Growth, Verdict
from emutrace.compare.behaviour import Written
from emutrace.compare.costs import Cost, FunctionRow
from emutrace.compare.divergence import Divergence, Side
from emutrace.compare.result import Comparison, Run
from emutrace.compare.suspects import Suspect
from emutrace.export.timeline import Exported
from emutrace.hunt import found
from emutrace.hunt.explain.cause import Cause, CauseEvent
from emutrace.hunt.inventory import BundledFile, Inventory
from emutrace.hunt.search import Trial
from emutrace.recording import Recording
from emutrace.replay import rerun
from emutrace.vm import trace
from emutrace.vm.run import Behaviour

__all__ = [
    "Access",
    "AnnotatedFunction",
    "Behaviour",
    "BundledFile",
    "Caller",
    "Cause",
    "CauseEvent",
    "Comparison",
    "Contents",
    "Cost",
    "Disassembled",
    "Divergence",
    "Event",
    "Exported",
    "Frame",
    "Function",
    "FunctionCost",
    "FunctionRow",
    "Functions",
    "Growth",
    "Hunt",
    "Instruction",
    "Inventory",
    "LineCost",
    "LockUse",
    "MemoryCounter",
    "NestedLock",
    "Outcome",
    "Overview",
    "Process",
    "Race",
    "RaceReport",
    "RacingAccess",
    "Replay",
    "Run",
    "Side",
    "Suspect",
    "Syscall",
    "Thread",
    "ThreadStack",
    "TreeNode",
    "Trial",
    "Verdict",
    "VmResult",
    "Write",
    "Written",
]


# These three hold recordings, which the layers that make them know only as `RecordedRun`.
@dataclass(frozen=True)
class VmResult(trace.VmResult):
    recording: Recording

    @staticmethod
    def of(made: trace.VmResult) -> "VmResult":
        return replace(VmResult(**vars(made)), recording=Recording(made.recording.reader))


@dataclass(frozen=True)
class Hunt(found.Hunt):
    failing: VmResult | None = None
    passing: VmResult | None = None

    @staticmethod
    def of(made: found.Hunt) -> "Hunt":
        failing, passing = (VmResult.of(e) if e else None for e in (made.failing, made.passing))
        return replace(Hunt(**vars(made)), failing=failing, passing=passing)


@dataclass(frozen=True)
class Replay(rerun.Replay):
    result: VmResult

    @staticmethod
    def of(made: rerun.Replay) -> "Replay":
        return replace(Replay(**vars(made)), result=VmResult.of(made.result))
