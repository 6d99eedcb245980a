"""Whole stacks against gdb's, and call counts against callgrind's: library frames included."""

import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.engine.stacks.claims import build_scenarios, claims
from tests.support import MAIN_ARCHES, calls

# gdb cannot unwind hand-written switches, and keeps SIGTRAP for itself.
UNWINDABLE = ("longjmps", "exceptions", "nested_signals", "tail_calls", "cold_parts", "ifuncs")
LONGEST_CALL = 7


def gdb_backtraces(guest, program, scenarios):
    command = [f"qemu-{guest}", "-g", "gdb.socket", program, *scenarios]
    with subprocess.Popen(command) as qemu:
        try:
            while not Path("gdb.socket").exists() and qemu.poll() is None:
                time.sleep(0.02)
            script = Path(__file__).with_name("gdb_backtraces.py")
            orders = ["-batch", "-nx", "-ex", "target remote gdb.socket", "-x", script, program]
            output = subprocess.check_output(["gdb-multiarch", *orders], text=True, timeout=200)
        finally:
            qemu.kill()
    rows = re.findall(r"^backtrace (.*)", output, re.M)
    return [[int(address) for address in reversed(row.split())] for row in rows]


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_stacks_equal_gdbs(build, trace, guest, monkeypatch):
    if guest == "aarch64":
        monkeypatch.setenv("QEMU_CPU", "cortex-a57")  # gdb misreads QEMU's signal frames with SVE.
    program = build_scenarios(build, guest, "-O2", "-static")
    ours = [frames[:-1] for _, frames in claims(trace(program, *UNWINDABLE), "(?:stack|calls)")]
    theirs = gdb_backtraces(guest, program, UNWINDABLE)
    assert len(ours) == len(theirs) > 50
    for frames, addresses in zip(ours, theirs, strict=True):
        assert len(frames) == len(addresses), ([*map(hex, addresses)], frames)
        # We give a frame's last instruction, and gdb the next one.
        steps = [a - frame.address for frame, a in zip(frames, addresses, strict=True)]
        assert all(0 < step <= LONGEST_CALL for step in steps), frames


def callgrind_calls(command):
    options = ["--tool=callgrind", "--compress-strings=no", "--callgrind-out-file=counts"]
    subprocess.run(["valgrind", "-q", *options, *command], check=True, capture_output=True)
    counts = Counter()
    edges = re.findall(r"^cfn=([^'\n]*).*\ncalls=(\d+)", Path("counts").read_text(), re.M)
    for name, count in edges:
        counts[name] += int(count)
    return counts


def functions_that_loop_to_their_start(library):
    """callgrind counts each turn of such a loop as a call, and we do not."""
    listing = subprocess.check_output(["objdump", "-d", library], text=True)
    bodies = re.findall(r"^0*([0-9a-f]+) <(\w+).*>:\n((?:.+\n)+)", listing, re.M)
    return {name for start, name, body in bodies if re.search(rf"\tj\w+ +{start} ", body)}


def test_call_counts_equal_callgrinds(trace):
    query = (
        "create table t(n, s); with recursive c(n) as (select 1 union all select n + 1 from c "
        "where n < 2000) insert into t select n, printf('%x', n * 7919) from c; "
        "create index i on t(s); select count(distinct s) from t;"
    )
    command = ["sqlite3", ":memory:", query]
    ours, theirs = calls(trace(*command)), callgrind_calls(command)
    loops = functions_that_loop_to_their_start("/usr/lib/x86_64-linux-gnu/libsqlite3.so.0")
    names = [name for name in theirs if name.startswith("sqlite3") and name not in loops]
    assert len(names) > 200
    assert {name: ours.get(name) for name in names} == {name: theirs[name] for name in names}
