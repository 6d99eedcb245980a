"""What a hunt found."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from emutrace.hunt.explain.cause import Cause
from emutrace.hunt.inventory import Inventory
from emutrace.hunt.search import Trial
from emutrace.vm.trace import VmResult


@dataclass(frozen=True)
class Hunt:
    command: tuple[str, ...]
    trials: list[Trial] = field(default_factory=list)  # In the order of their seeds.
    failing: VmResult | None = None
    passing: VmResult | None = None
    passing_seed: int | None = None
    bundle: Path | None = None
    doubts: tuple[str, ...] = ()
    bundled: Inventory | None = None
    in_vm: bool = False
    cause: Cause | None = None

    @property
    def failures(self) -> list[Trial]:
        return [each for each in self.trials if each.behaviour.has_failed]

    def with_failing(self, failing: VmResult) -> "Hunt":
        """Take the recording of the first failure."""
        trial, doubts = self.failures[0], self.doubts
        if changed := " and ".join(trial.behaviour.differences(failing.behaviour)):
            doubts += (f"seed {trial.seed} did not repeat when traced: its {changed} changed",)
        return replace(self, failing=failing, doubts=doubts)


class HuntInterrupted(KeyboardInterrupt):
    """It holds the seeds that were tried until then."""

    def __init__(self, found: Hunt) -> None:
        self.found = replace(found, doubts=(*found.doubts, "the hunt was interrupted"))
