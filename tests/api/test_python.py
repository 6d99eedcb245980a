"""The Python API's batches, and its examples."""

import re
import sys
from collections import Counter

import numpy as np
import pytest

import emutrace
from tests.support import CHECKOUT, calls
from tests.support.machines import kernel_image, system_qemu
from tests.support.viewers import output_of
from tests.vm.test_own_qemu import bare_metal


def example(name, *arguments):
    return output_of(sys.executable, CHECKOUT / "examples" / name, *arguments)


def assert_same(batches, recording):
    live = np.concatenate([each.calls for each in batches])
    assert len(live) > 10 and np.array_equal(live, np.concatenate(list(recording.calls())))
    assert [call for each in batches for call in each.syscalls] == list(recording.syscalls())
    assert [event for each in batches for event in each.events] == list(recording.events())
    assert list(batches[-1].functions) == list(recording.functions)


def test_calls_add_up_to_the_profile(announced):
    rows = np.concatenate(list(announced.calls()))
    counts = Counter(announced.functions[each].name for each in rows["function"][rows["called"]])
    assert counts == +Counter(calls(announced))
    serves = np.concatenate(list(announced.calls("serve")))
    (expected,) = (each for each in announced.profile() if each.name == "serve")
    assert (serves["end"] - serves["start"]).sum() == expected.total
    assert set(serves["tid"]) == {each.tid for each in announced.overview.processes[0].threads}


def test_a_window_cuts_calls_and_says_which_began_before_it(counted):
    (leaf, *_), *_ = counted.calls("leaf")
    start, end = int(leaf["start"]), int(leaf["end"])
    (rows,) = counted.calls(start=start, end=end)
    named = [(counted.functions[row["function"]].name, row["called"]) for row in rows]
    assert named[:3] == [("leaf", True), ("branch", False), ("main", False)]
    assert set(rows[["start", "end"]].tolist()) == {(start, end)}


def test_bad_arguments_say_what_to_do(counted):
    with pytest.raises(emutrace.EmutraceError, match="did you mean branch"):
        counted.calls("brnach")
    with pytest.raises(emutrace.EmutraceError, match="`on_batch` takes a function"):
        emutrace.run("true", on_batch=[])


@pytest.mark.parametrize(("arguments", "options"), [((), {}), (("phases",), {"paused": True})])
def test_live_batches_are_what_the_recording_answers(announcer, arguments, options):
    batches = []
    command = [announcer("aarch64"), *arguments]
    recording = emutrace.run(command, mem=True, on_batch=batches.append, **options)
    assert_same(batches, recording)
    live = np.concatenate([each.accesses for each in batches])
    assert len(live) > 10 and np.array_equal(live, np.concatenate(list(recording.accesses())))


def test_a_machine_gives_live_batches_too(announcer):
    batches, kernel = [], kernel_image("aarch64")
    recording = emutrace.vm(announcer("aarch64"), kernel=kernel, on_batch=batches.append)
    assert_same(batches, recording)


def test_a_qemu_command_line_gives_live_batches_too(build):
    (program, board), batches = bare_metal(build, "riscv64"), []
    command = [system_qemu("riscv64", None), *board, "-icount", "shift=0", "-kernel", program]
    recording = emutrace.qemu(command, symbols=[program], on_batch=batches.append, timeout=250)
    assert_same(batches, recording)
    assert calls(recording)["on_timer"] == 3


def test_batches_come_while_the_guest_runs(tmp_path):
    def release(batch):
        if any(each.name == "waiting" for each in batch.events):
            (tmp_path / "go").touch()

    script = "[ -e /.emutrace/mark/waiting ]; until [ -e go ]; do :; done"
    recording = emutrace.run(["sh", "-c", script], on_batch=release, export=False, timeout=250)
    assert recording.outcome.exit_status == 0


def test_an_exception_in_the_callback_ends_the_run():
    with pytest.raises(ZeroDivisionError):
        emutrace.run(["sh", "-c", "while :; do :; done"], on_batch=lambda batch: 1 / 0)


def test_the_slowest_calls_example(counted):
    head, slowest, *_ = example("slowest_calls.py", counted.path, "leaf").splitlines()
    start, end = map(int, re.findall(r"--\w+ (\d+)", slowest))
    assert head.startswith("20 calls, median ") and end - start > int(head.split()[3])


def test_the_who_opens_example():
    lines = example("who_opens.py", "sh", "-c", "{ true <absent; } 2>&-").splitlines()
    callers = r"\w*(open|syscall_cancel)\w* < .*__libc_start_main.*"
    assert re.fullmatch(rf"absent \(ENOENT\): {callers}", lines[-1])


def test_the_working_set_example(build):
    *_, last = (e for e in example("working_set.py", build("fib.c")).splitlines() if "pages" in e)
    touched = emutrace.run(build("fib.c"), mem=True, export=False).accesses()
    pages = np.unique(np.concatenate([each["address"] >> 12 for each in touched]))
    assert int(last.split()[0]) == pytest.approx(len(pages), abs=3)  # The stack's place varies.
