"""emutrace syscalls"""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import emutrace
from emutrace.base.text import printable
from tests.support import MAIN_ARCHES, MORE_ARCHES
from tests.support.perfetto import loaded

CAT = ["cat", "present", "missing"]


@pytest.fixture
def cat(invoke, capfd):
    """Give the JSON lines of a recording of cat."""
    Path("present").write_text("some text\n")
    emutrace.run(CAT)

    def query(*options):
        out = invoke("syscalls", "--json", *options, "trace.emutrace")[1]
        return list(map(json.loads, out.splitlines()))

    return query


def test_files_agree_with_strace(cat, invoke):
    subprocess.run(["strace", "-o", "native", "-e", "openat,close", *CAT])

    def calls_of_cat(text):
        lines = re.findall(r"((?:openat|close)\(.*\)) +(= \S+(?: E\w+)?)", text)
        return lines[next(n for n, line in enumerate(lines) if "present" in line[0]) :]

    ours = invoke("syscalls", "-e", "openat,close", "trace.emutrace")[1]
    assert calls_of_cat(ours) == calls_of_cat(Path("native").read_text())


ANSWERED_BY_THE_PLUGIN = {"set_robust_list", "prlimit64", "ugetrlimit"}


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
def test_names_and_errors_agree_with_qemu(build, capfd, guest):
    environment = {"EMUTRACE_QEMU_STRACE": "1", "EMUTRACE_QEMU_LOG_FILENAME": "log"}
    recording = emutrace.run(build("fib.c", guest), environment=environment, export=False)
    logged = re.findall(r"^\d+ (\w+)(.*)", Path("log").read_text(), re.MULTILINE)
    unlogged = {"set_tls"}  # QEMU's loop for Arm handles it, and logs nothing.
    calls = [each for each in recording.syscalls() if each.name not in unlogged]
    assert len(calls) == len(logged) > 15
    for call, (name, rest) in zip(calls, logged, strict=True):
        if call.name in ANSWERED_BY_THE_PLUGIN:
            assert not call.error or "errno=" in rest
            continue
        assert name in (call.name, "Unknown") or (name, call.name) == ("fstatat64", "newfstatat")
        assert name == "Unknown" or bool(call.error) == ("errno=" in rest)
        if call.name == "openat":
            assert f'"{call.args["path"]}"' in rest


def test_json_and_filters(cat):
    everything = cat()
    assert {*everything[0]} == {"time", "pid", "tid", "name", "args", "result", "error"}
    (missing,) = (each for each in everything if each["args"].get("path") == "missing")
    assert (missing["name"], missing["result"], missing["error"]) == ("openat", -1, "ENOENT")
    assert cat("--failed") == [each for each in everything if each["error"]]
    assert cat("-e", "!mmap") == [each for each in everything if each["name"] != "mmap"]
    assert {each["name"] for each in cat("-e", "%memory")} >= {"mmap", "brk"}
    assert (cat("--pid", missing["pid"]), cat("--pid", "1")) == (everything, [])
    assert cat("--from", missing["time"], "--to", missing["time"] + 1) == [missing]
    (summary,) = cat("--summary")
    counts = {each["name"]: each["calls"] for each in summary["syscalls"]}
    assert counts == Counter(each["name"] for each in everything)


def test_stacks(invoke, fib):
    call = json.loads(invoke("syscalls", "--json", "--stack", "-e", "write", fib)[1])
    functions = [frame["function"] for frame in call["frames"]]
    assert functions[0] == "_start" and "exit" in functions
    assert functions[-1].endswith(("write", "syscall_cancel"))  # The second from glibc 2.41 on.
    first, second, *_ = invoke("syscalls", "--stack", "-e", "write", fib)[1].splitlines()
    assert first.endswith('write(1, "610\\n", 4) = 4') and functions[-1] in second


def test_slices_carry_the_same_arguments(cat):
    with loaded("trace.pftrace") as query:
        rows = query(
            """select ts, name, flat_key, coalesce(string_value, int_value) as value
            from slice join args using (arg_set_id) where category = 'syscall'"""
        )
    shown = {(row["ts"], row["name"], row["flat_key"]): row["value"] for row in rows}
    for call in cat():
        for name, value in {
            **call["args"],
            "result": call["result"],
            "error": call["error"],
        }.items():
            if isinstance(value, int | str):
                assert shown[call["time"], f"sys_{call['name']}", f"debug.{name}"] == (
                    printable(value) if isinstance(value, str) else value
                )
