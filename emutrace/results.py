"""The classes of what the API gives, for annotations. docs/python.md describes them."""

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
from emutrace.hunt.hunt import Hunt
from emutrace.hunt.inventory import BundledFile, Inventory
from emutrace.hunt.search import Trial
from emutrace.replay.rerun import Replay
from emutrace.vm.run import Behaviour
from emutrace.vm.trace import VmResult

__all__ = [
    "Access",
    "AnnotatedFunction",
    "Behaviour",
    "BundledFile",
    "Caller",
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
    "MemoryCounter",
    "Outcome",
    "Overview",
    "Process",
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
