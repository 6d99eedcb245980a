"""What made a trial fail."""

from dataclasses import dataclass
from typing import Literal

from emutrace.analysis.stacks import Frame

Kind = Literal["race", "order", "deadlock", "reordering"]


@dataclass(frozen=True)
class CauseEvent:
    pid: int
    tid: int
    time: int | None  # In the failing recording. None if the failure came first.
    action: str  # It reads on from "thread N".
    frames: tuple[Frame, ...]  # Outermost first.
    until: int | None = None  # For a thread that was kept from running.


@dataclass(frozen=True)
class Cause:
    kind: Kind
    switches: int  # That the failure needs, beyond those of the plain order.
    events: tuple[CauseEvent, ...]
    summary: str
    doubts: tuple[str, ...] = ()
