"""The classes of what the API gives, for annotations. docs/python.md describes them."""

from emutrace.analysis.annotation import AnnotatedFunction, LineCost
from emutrace.analysis.calls import Function, Functions
from emutrace.analysis.contents import Contents
from emutrace.analysis.counters import MemoryCounter
from emutrace.analysis.disassembly import Disassembled
from emutrace.analysis.instruction_log import Access, Instruction
from emutrace.analysis.overview import Overview, Process, Thread
from emutrace.analysis.profile import Caller, FunctionCost, TreeNode
from emutrace.analysis.program_events import Event
from emutrace.analysis.stacks import Frame, ThreadStack
from emutrace.analysis.syscall_log import Syscall
from emutrace.analysis.writes import Write
from emutrace.checking.verdict import Growth, Verdict
from emutrace.comparison.behaviour import Written
from emutrace.comparison.costs import Cost, FunctionRow
from emutrace.comparison.divergence import Divergence, Side
from emutrace.comparison.result import Comparison, Run
from emutrace.comparison.suspects import Suspect
from emutrace.export.timeline import Exported
from emutrace.recording import Outcome
from emutrace.tracing.hunt.hunt import Hunt
from emutrace.tracing.hunt.inventory import BundledFile, Inventory
from emutrace.tracing.hunt.replay import Replay
from emutrace.tracing.hunt.search import Trial
from emutrace.tracing.machine.run import Behaviour
from emutrace.tracing.machine.vm import VmResult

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
