"""Times whole machines. What each mode takes for `true` is taken off its time for the load."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from threading import Event

from benchmarks.figures import Round, build_empty_plugin, column
from benchmarks.programs import EVERY_ROUND, MEM_SHARE
from benchmarks.timing import EMUTRACE, seconds, table, timed
from emutrace.arch import Arch
from emutrace.hunt.search import local_workers, trials
from emutrace.provision.guest_files.cpio import regular_file, write_archive
from emutrace.vm import launch, snapshots
from emutrace.vm.assembly import assemble_guest
from emutrace.vm.emulator import path_to, scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.options import VmOptions
from emutrace.vm.run import run_untraced
from emutrace.vm.start_up import StartUp

# Programs, and the kernel's forks, execs, faults, pipes and files.
LOAD = """for i in $(seq {}); do
    seq 20000 | sort -r | gzip >f; gunzip <f | md5sum; ls -lR /sys/bus
done >/dev/null"""
SEEDS = range(1, 13)
TRIAL_SIZE = 4
TARGETS = {
    "a load with tracing off / plain": "1.05",
    "warm `vm true` / a plain boot": "1",
    "a seed of `true` / a plain boot": "0.25",
}


def plain_boot(guest: Guest, script: str, *options: str) -> None:
    """The same machine without our plugin, whose init runs a script instead of receiving one."""
    with ExitStack() as resources:
        guest.whole_initramfs(initramfs := scratch_file(resources))
        files = {launch.SCRIPT: f"{script}\nreboot -f\n", launch.VARIATION: ""}
        entries = {path: regular_file(text.encode()) for path, text in files.items()}
        write_archive(initramfs, {**entries, **launch.LAST_FILE})
        initramfs.flush()
        cold = snapshots.cold_options(guest, path_to(initramfs))
        machine = StartUp(guest, (*cold, *options), (), resources)
        machine.ask("cont")
        machine.wait_until(lambda: "SHUTDOWN" in machine.monitor.events)


class Machine:
    def __init__(self, arch: Arch, folder: Path, resources: ExitStack) -> None:
        self._arch, self._folder, self._resources = arch, folder, resources
        self._plugin = build_empty_plugin(folder)
        self.idle = self.guest("true")
        self.recording = folder / "trace.emutrace"

    def guest(self, script: str) -> Guest:
        request = VmOptions(("sh", "-c", script), arch=self._arch.name, export=False)
        return assemble_guest(request, self._resources, print)

    def size_for(self, wanted: float) -> int:
        return math.ceil(TRIAL_SIZE * 1.1 * wanted / self.time("plain", TRIAL_SIZE))

    def time(self, mode: str, size: int) -> float:
        if mode == "report":
            return timed((*EMUTRACE, "report", self.recording)).seconds
        idle = seconds(self.work(mode, "true"))
        return seconds(self.work(mode, LOAD.format(size))) - idle

    def work(self, mode: str, script: str) -> Callable[[], object]:
        def vm(output: Path, *options: str) -> Callable[[], object]:
            chosen = ("--arch", self._arch.name, "-o", output, *options)
            return partial(timed, (*EMUTRACE, "vm", *chosen, "sh", "-c", script))

        if mode == "off":
            return partial(run_untraced, self.guest(script), None, print, Event())
        boot = partial(plain_boot, self.idle, script)
        works: dict[str, Callable[[], object]] = {
            "plain": boot,
            "empty": partial(boot, "-plugin", str(self._plugin)),
            "empty mem": partial(boot, "-plugin", f"{self._plugin},mem=on"),
            "run": vm(self.recording),
            "unexported": vm(self._folder / "other", "--no-export"),
            "mem": vm(self._folder / "mem", "--no-export", "--mem"),
        }
        return works[mode]


def measure_kernel(
    arch: Arch, folder: Path, wanted: float, rounds: int, slow_modes: bool
) -> dict[str, str]:
    with ExitStack() as resources:
        machine = Machine(arch, folder, resources)
        machine.work("run", "true")()  # It makes the snapshot.
        size = machine.size_for(wanted)
        found = [{mode: machine.time(mode, size) for mode in EVERY_ROUND} for _ in range(rounds)]
        if slow_modes:
            size = math.ceil(size / MEM_SHARE)
            found.append({mode: machine.time(mode, size) for mode in ("empty mem", "mem")})
    return column(found, machine.recording)


def hunt_table(arches: Sequence[Arch], folder: Path, wanted: float, rounds: int) -> Iterator[str]:
    return table({each.name: _hunts(each, folder, wanted, rounds) for each in arches}, TARGETS)


def _hunts(arch: Arch, folder: Path, wanted: float, rounds: int) -> dict[str, str]:
    with ExitStack() as resources:
        machine = Machine(arch, folder, resources)

        def hunt(jobs: int, seeds: range = SEEDS) -> None:
            with local_workers(machine.idle, 60, jobs, print) as workers:
                list(trials(workers, seeds))

        def one_round() -> Round:
            return {
                **{mode: machine.time(mode, size) for mode in ("plain", "off")},
                "boot": seconds(machine.work("plain", "true")),
                "vm true": seconds(machine.work("run", "true")),
                **{f"{jobs} jobs": seconds(partial(hunt, jobs)) / len(SEEDS) for jobs in (1, 2)},
            }

        hunt(2, SEEDS[:3])  # It makes the snapshots.
        machine.work("run", "true")()
        size = machine.size_for(wanted)
        found = [one_round() for _ in range(rounds)]

    def typical(figure: Callable[[Round], float], digits: int = 2) -> str:
        return f"{median(map(figure, found)):.{digits}f}"

    return {
        "a plain boot, s": typical(lambda took: took["boot"], 1),
        "a load with tracing off / plain": typical(lambda took: took["off"] / took["plain"]),
        "warm `vm true` / a plain boot": typical(lambda took: took["vm true"] / took["boot"]),
        "a seed of `true` / a plain boot": typical(lambda took: took["1 jobs"] / took["boot"]),
        "seeds a minute, `--jobs 1`": typical(lambda took: 60 / took["1 jobs"], 0),
        "seeds a minute, `--jobs 2`": typical(lambda took: 60 / took["2 jobs"], 0),
    }
