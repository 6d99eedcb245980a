"""Times one program under plain QEMU and under each tracer, in turn."""

import math
import os
from pathlib import Path

from benchmarks.figures import Round, build_empty_plugin, column, sizes
from benchmarks.timing import EMUTRACE, Command, Timing, timed
from benchmarks.workloads import CPU_MODELS, Workload
from emutrace.provision.qemu.search import find_qemu

EVERY_ROUND = ("plain", "run", "report", "empty", "unexported", "record", "replay")
MEM_SHARE = 4  # With accesses, a load is so many times smaller, and takes about as long.


class Bench:
    def __init__(self, workload: Workload, folder: Path) -> None:
        self._workload, self._folder = workload, folder
        model = CPU_MODELS.get(workload.arch.name)
        self._environment = {**os.environ, **({"QEMU_CPU": model} if model else {})}
        self._plugin = build_empty_plugin(folder)
        self.recording, self.replayable = folder / "trace.emutrace", folder / "kept.emutrace"

    def measure(self, seconds: float, rounds: int, slow_modes: bool) -> dict[str, str]:
        size = 1
        while (took := self.time("plain", size).seconds) < seconds / 5:
            size *= 3
        size = math.ceil(size * 1.15 * seconds / took)
        self.time("run", 1)  # It fills the cache of source positions.
        found = [self._round(size, EVERY_ROUND) for _ in range(rounds - slow_modes)]
        if slow_modes:
            extra = ("diff", *("callgrind",) * self._workload.is_native)
            found.append(self._round(size, EVERY_ROUND + extra))
            found.append(self._round(math.ceil(size / MEM_SHARE), ("empty mem", "mem")))
        return {**column(found, self.recording), **sizes(self.replayable, self.recording)}

    def time(self, mode: str, size: int) -> Timing:
        return timed(self._command(mode, size), self._environment)

    def _round(self, size: int, modes: tuple[str, ...]) -> Round:
        took = {mode: self.time(mode, size).seconds for mode in modes}
        return {**took, "reports": 2 * took.get("report", 0)}  # Both are of the same load.

    def _command(self, mode: str, size: int) -> Command:
        workload, folder = self._workload, self._folder
        program = workload.command(size, folder)
        qemu = (*find_qemu(workload.arch).command, "-L", workload.root)
        run = (*EMUTRACE, "run", "--sysroot", workload.root, "-o")
        record = (*EMUTRACE, "record", "--sysroot", workload.root, "-o", self.replayable)
        callgrind = ("valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/callgrind")
        return {
            "plain": (*qemu, *program),
            "empty": (*qemu, "-plugin", self._plugin, *program),
            "empty mem": (*qemu, "-plugin", f"{self._plugin},mem=on", *program),
            "unexported": (*run, folder / "other", "--no-export", *program),
            "run": (*run, self.recording, *program),
            "mem": (*run, folder / "mem", "--mem", "--no-export", *program),
            "record": (*record, "--no-export", *program),
            "replay": (*EMUTRACE, "replay", self.replayable, "--no-export", "-o", folder / "again"),
            "report": (*EMUTRACE, "report", self.recording),
            "diff": (*EMUTRACE, "diff", self.recording, folder / "other.emutrace"),
            "callgrind": (*callgrind, *program),
        }[mode]
