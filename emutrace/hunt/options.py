"""The options of `emutrace hunt`."""

import os
import re
from dataclasses import dataclass
from typing import Annotated

from emutrace.base.errors import EmutraceError
from emutrace.base.limits import LONGEST_TIMEOUT
from emutrace.base.options import Option
from emutrace.base.quantities import inclusive_range
from emutrace.vm.options import MachineOptions

ADDRESS = r"((tcp|tls|ws|wss)://)?[^/\s]+:\d{1,5}"
MOST_JOBS = 1024
DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True, kw_only=True)
class HuntOptions(MachineOptions):
    seeds: Annotated[
        range,
        Option(
            "--seeds FROM:TO",
            "The seeds to try, both ends included. [default: 1:100]",
            inclusive_range,
        ),
    ] = range(1, 101)
    jobs: Annotated[
        int | None,
        Option("-j --jobs N", "Run N seeds at a time. [default: one for each core]", int),
    ] = None
    scheduler: Annotated[
        str | None, Option("--scheduler ADDRESS", "Run the seeds on this Dask cluster.")
    ] = None
    vm: Annotated[
        bool, Option("--vm", "Run each seed in a VM, as any option for a machine does.")
    ] = False
    exhaustive: Annotated[bool, Option("--all", "Try every seed, for the failure rate.")] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.seeds or self.seeds[0] < 0 or self.seeds[-1] >= 2**63:
            raise EmutraceError("--seeds takes a range from 0 up, with at least one seed")
        if self.jobs is not None and not 1 <= self.jobs <= MOST_JOBS:
            raise EmutraceError(f"--jobs takes a number from 1 to {MOST_JOBS}")
        if self.scheduler is not None and not re.fullmatch(ADDRESS, self.scheduler):
            raise EmutraceError(f"{self.scheduler!r} is no tcp://HOST:PORT: correct --scheduler")
        if self.jobs and self.scheduler:
            raise EmutraceError("a cluster's workers set the pace: leave out --jobs")
        if (self.timeout or 0) > LONGEST_TIMEOUT:
            raise EmutraceError(f"a hunt's --timeout is at most {LONGEST_TIMEOUT} seconds a seed")

    @property
    def needs_machine(self) -> bool:
        """A program's recording is replayable only when whole, so a part needs one too."""
        guest = (self.kernel, self.vmlinux, self.initrd, self.append, self.modules, self.copies)
        part = (self.start_at, self.stop_at, self.last)
        return any((self.vm, self.smp > 1, self.memory, self.cpu, *guest, *part))

    @property
    def job_count(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))
