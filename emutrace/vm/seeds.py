"""What a seed changes in a guest: the rate of its clock, its scheduler, and its randomness.

All of it stays within what a slow or busy machine might do, so a correct program passes.
"""

import math
import random

DEFAULT_SHIFT = 3
SHIFTS = (3, 4, 5)  # 125, 62 and 31 million instructions a second. Each needs a snapshot.
SHORTEST_SLICE, LONGEST_SLICE = 12_000, 400_000  # In instructions. A switch takes about 5,000.
QEMU_NANOSECONDS = 4  # About what an instruction takes it.
SCHEDULER = "/sys/kernel/debug/sched"
SWITCHES = ("WAKEUP_PREEMPTION", "RUN_TO_PARITY", "PLACE_LAG", "NEXT_BUDDY")

# Linux mixes the seed in when it next renews its generator, which is after half its uptime.
RANDOMNESS = """\
echo {seed} >/dev/urandom
read -r up _ </proc/uptime
read -rt $((${{up%.*}} * 5 / 8 + 2)) _ <>/emutrace/never
"""
# While one vCPU is at the snapshot's breakpoint, the others run on for as long as the host takes to
# notice. So they are only started afterwards.
LATE_CPUS = " maxcpus=1"
START_CPUS = """\
for cpu in /sys/devices/system/cpu/cpu*/online; do echo 1 >"$cpu"; done 2>/dev/null
"""
TICKS = """\
(
trap '' HUP INT QUIT TERM USR1 USR2 ALRM
while :; do read -rt 1 _; tell tick; done
) <>/emutrace/never 4>&- 5>&- &
"""


def shift_for(seed: int | None) -> int:
    return DEFAULT_SHIFT if seed is None else SHIFTS[seed % len(SHIFTS)]


def tick_limit(timeout: float) -> int:
    """Give the seconds in which the slowest guest runs about as many instructions as QEMU does in
    `timeout`. A limit in those is the same on a busy host, and a deadlock reaches it at once. All
    seeds get the same, or a program that only waits would fail under some."""
    return math.ceil(min(timeout * 2 ** max(SHIFTS) / QEMU_NANOSECONDS, 2**32 - 1))


def variation(seed: int | None, cpus: int) -> str:
    """Give the shell commands that run just before the program."""
    if seed is None:
        return ""
    draw = random.Random(seed).random
    instructions = SHORTEST_SLICE * (LONGEST_SLICE / SHORTEST_SLICE) ** draw()
    nanoseconds = int(instructions) << shift_for(seed)
    features = ["HRTICK", *(f"NO_{name}" if draw() < 0.5 else name for name in SWITCHES)]
    settings = [
        *(("features", feature) for feature in features),
        ("base_slice_ns", nanoseconds),
        # The names before Linux 6.6. Its limits are 0.1 ms to 1 s.
        ("min_granularity_ns", nanoseconds),
        ("latency_ns", 2 * nanoseconds),
        ("wakeup_granularity_ns", nanoseconds),
    ]
    lines = "".join(f"echo {value} >{SCHEDULER}/{name}\n" for name, value in settings)
    phase = f"i={int(draw() * 40)}; while [ $((i -= 1)) -gt 0 ]; do :; done\n"
    start = START_CPUS * (cpus > 1) + RANDOMNESS.format(seed=seed)
    return f"{start}{{\n{lines}}} 2>/dev/null\n{TICKS}{phase}"
