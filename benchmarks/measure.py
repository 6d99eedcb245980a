"""Times one workload under plain QEMU and under each tracer, in turn."""

import math
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import emutrace
from benchmarks.workloads import CPU_MODELS, Workload
from emutrace.guest.qemu import find_qemu

HERE = Path(__file__).parent
EMUTRACE = [sys.executable, "-m", "emutrace"]
EVERY_ROUND = ("empty plugin", "run --no-export", "run", "report", "diff")
DIFF_ROW = "diff, over report on both"
ONCE = ("empty, with accesses", "run --mem --no-export", "callgrind")


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float  # Of the process itself, without its children.


@dataclass
class Result:
    plain: list[float] = field(default_factory=list)
    ratios: dict[str, list[float]] = field(default_factory=dict)
    instructions: int = 0
    bits: float = 0
    megabytes: float = 0

    def ratio(self, mode: str) -> float | None:
        return median(self.ratios[mode]) if mode in self.ratios else None


class Bench:
    def __init__(self, workload: Workload, folder: Path, seconds: float) -> None:
        self._workload, self._folder = workload, folder
        model = CPU_MODELS.get(workload.arch.name)
        self._environment = {**os.environ, **({"QEMU_CPU": model} if model else {})}
        self._plugin = folder / "empty.so"
        flags = ["-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{HERE.parent / 'plugins'}"]
        subprocess.run(["cc", *flags, HERE / "empty_plugin.c", "-o", self._plugin], check=True)
        self.size = 1
        while (took := self._time(self._commands(self.size)["plain"]).seconds) < seconds:
            self.size = math.ceil(self.size * 1.3 * seconds / took)

    def measure(self, rounds: int, slow_modes: bool) -> Result:
        """Each ratio is against the mean of the plain runs just before and after its round."""
        commands, result = self._commands(self.size), Result()
        result.plain.append(self._time(commands["plain"]).seconds)
        for modes in [EVERY_ROUND] * rounds + [ONCE] * slow_modes:
            timings = {mode: self._time(commands[mode]) for mode in modes if mode in commands}
            result.plain.append(self._time(commands["plain"]).seconds)
            for mode, timing in timings.items():
                result.ratios.setdefault(mode, []).append(
                    2 * timing.seconds / sum(result.plain[-2:])
                )
            if (
                "diff" in timings
            ):  # The two recordings are of one load, so one report stands for both.
                both = 2 * timings["report"].seconds
                result.ratios.setdefault(DIFF_ROW, []).append(timings["diff"].seconds / both)
            if "run" in timings:
                result.megabytes = max(result.megabytes, timings["run"].peak_megabytes)
        recording = emutrace.open(self._folder / "trace.emutrace")
        result.instructions = recording.overview.instructions
        result.bits = 8 * recording.path.stat().st_size / result.instructions
        return result

    def peak_megabytes(self, times_longer: int) -> float:
        return self._time(self._commands(self.size * times_longer)["run"]).peak_megabytes

    def _commands(self, size: int) -> dict[str, list[str]]:
        workload, folder = self._workload, self._folder
        program = workload.command(size, folder)
        qemu = [*find_qemu(workload.arch).command, "-L", str(workload.root)]
        run = [*EMUTRACE, "run", "--sysroot", str(workload.root), "-o"]
        callgrind = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/callgrind"]
        return {
            "plain": [*qemu, *program],
            "empty plugin": [*qemu, "-plugin", str(self._plugin), *program],
            "empty, with accesses": [*qemu, "-plugin", f"{self._plugin},mem=on", *program],
            "run --no-export": [*run, f"{folder}/other", "--no-export", *program],
            "run": [*run, f"{folder}/trace", *program],
            "run --mem --no-export": [*run, f"{folder}/mem", "--mem", "--no-export", *program],
            "report": [*EMUTRACE, "report", f"{folder}/trace.emutrace"],
            "diff": [*EMUTRACE, "diff", f"{folder}/trace.emutrace", f"{folder}/other.emutrace"],
            **({"callgrind": [*callgrind, *program]} if workload.is_native else {}),
        }

    def _time(self, command: list[str]) -> Timing:
        log, peak, began = self._folder / "log", 0, time.perf_counter()
        quiet = subprocess.DEVNULL
        with log.open("wb") as errors:
            process = subprocess.Popen(
                command, stdin=quiet, stdout=quiet, stderr=errors, env=self._environment
            )
        while process.returncode is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.03)
        if process.returncode not in ((0, 1) if "diff" in command else (0,)):  # 1: a divergence.
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text()}")
        return Timing(time.perf_counter() - began, peak * 1024 / 1e6)
