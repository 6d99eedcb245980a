"""who-wrote, memory, stack --at and the counters, on threads and processes."""

import json
from itertools import islice

import numpy as np
import pytest

import emutrace
from emutrace.format.reader import RecordingReader
from tests.support import cli


def names(frames):
    return [frame.function for frame in frames]


def test_writes_come_newest_first_with_their_threads_and_callers(sharing):
    writes = json.loads(cli("who-wrote", sharing[0], "counter", "--json").stdout)["writes"]
    assert [each["value"] for each in writes] == [2**32 - 9, 111, 11, 1]
    callers = [each["frames"][-2]["function"] for each in writes]
    assert callers == ["main", "main", "in_thread", "main"]
    assert {(each["frames"][-1]["function"], each["frames"][-1]["line"]) for each in writes} == {
        ("step", 14)
    }
    assert [each["pid"] == writes[0]["pid"] for each in writes] == [True, False, True, True]
    assert writes[2]["tid"] != writes[3]["tid"]

    recording = emutrace.open(sharing[0])
    earlier = recording.who_wrote(writes[0]["address"], at=writes[2]["time"])
    assert [each.value for each in earlier] == [11, 1]
    assert [each.value for each in recording.who_wrote("counter+3", pid=writes[1]["pid"])] == [111]
    assert "order between threads" in cli("who-wrote", sharing[0], "counter").stderr


def test_the_search_crosses_checkpoints_and_loses_nothing(build):
    recording = emutrace.run(build("memory/sharing.c", "x86_64", "-O0"), mem=True, last=10**6 * 3)
    assert len(RecordingReader(recording.path).divide(100)) > 10
    writes = list(islice(recording.who_wrote("spun"), 60_000))
    assert [each.value for each in writes] == list(range(400_000, 340_000, -1))
    for write in writes[::6000]:
        assert recording.memory("spun", write.time).data == write.data
        before = recording.memory("spun", write.time - 1).data
        assert int.from_bytes(before, "little") == write.value - 1


def test_stacks_at_a_moment(sharing):
    recording = emutrace.open(sharing[0])
    _, in_child, in_thread, first = recording.who_wrote("counter")
    (alone,) = recording.stacks(first.time)
    assert alone.frames == first.frames
    assert {s.tid: s.frames for s in recording.stacks(in_thread.time)}[in_thread.tid] == (
        in_thread.frames
    )
    assert {s.pid: s.frames for s in recording.stacks(in_child.time)}[in_child.pid] == (
        in_child.frames
    )
    assert {s.tid for s in recording.stacks(in_child.time)} == {first.tid, in_child.tid}
    printed = json.loads(cli("stack", sharing[0], "--at", str(first.time), "--json").stdout)
    assert [each["function"] for each in printed["threads"][0]["frames"]] == names(first.frames)


def test_a_waiting_thread_is_in_its_syscall(trace):
    recording = trace("sh", "-c", "/bin/true | /bin/cat")
    calls = list(recording.syscalls("read,exit_group", stacks=True))
    last_read = [each for each in calls if each.name == "read"][-1]
    for call in (last_read, *(each for each in calls if each.name == "exit_group")):
        found = {each.pid: each for each in recording.stacks(call.time)}
        assert found[call.pid].frames == call.frames
        assert recording.overview.processes[0].pid in found


def test_a_child_inherits_bytes_and_a_new_mapping_forgets_them(sharing):
    recording, page = emutrace.open(sharing[0]), sharing[1]
    parent, child = (each.pid for each in recording.overview.processes)
    assert recording.memory("inherited", pid=child).data.hex() == "8877665544332211"
    assert recording.memory("inherited").data == bytes(8)
    assert recording.memory("inherited").pid == parent
    shown = json.loads(cli("memory", sharing[0], f"{page:#x}:3", "--json").stdout)
    assert shown["bytes"] == "??02??"
    mapped, written = recording.who_wrote(page)
    assert (mapped.syscall, mapped.value, written.value) == ("mmap", None, 1)
    assert recording.memory(page, written.time, size=2).known == (True, False)


def test_filters_keep_exactly_their_part(build, trace):
    program = build("process/accesses.c", "x86_64", "-O1", "-static")
    whole = trace(program, mem=True)
    own = whole.memory("own").address

    def stores(recording):
        rows = np.concatenate(list(recording.accesses()))
        return np.sort(rows[["address", "size", "value", "pc"]][rows["store"]])

    expected = stores(whole)
    narrow = trace(program, mem_range=range(own + 3, own + 5), output="narrow")
    assert (stores(narrow) == expected[np.isin(expected["address"], [own + 2, own + 4])]).all()
    assert "only accesses from" in narrow.access_gaps()[0]
    touching = trace(program, mem_functions=["touch", "tuch"], output="touching")
    inside = (expected["address"] >= own) & (expected["address"] < own + 24)
    assert (stores(touching) == expected[inside]).all()
    assert touching.outcome.losses == ("--mem-function: no function tuch ran: did you mean touch?",)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (("who-wrote", "countre"), "did you mean counter"),
        (("who-wrote", "qqqqqq\x1b[2J"), "give an address"),
        (("who-wrote", ""), "give a place"),
        (("who-wrote", "0xffffffffffffffff:9"), "correct its size"),
        (("who-wrote", "counter", "--pid", "0"), "`emutrace info` lists"),
        (("memory", "counter", "--at", "9G"), "choose --at within"),
        (("memory", "counter:99999999"), "give a --size"),
        (("stack", "--at", "9G"), "choose --at within"),
        (("dump", "--from", "9G"), "choose --from and --to within"),
        (("dump", "--function", "stpe"), "did you mean step"),
        (("dump", "--tid", "0"), "`emutrace info` lists"),
        (("export", "--watch", "_IO_2_1_stdout_", "-o", "out.pftrace"), "name a part of it"),
    ],
)
def test_bad_input(sharing, arguments, remedy):
    done = cli(arguments[0], sharing[0], *arguments[1:])
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert remedy in done.stderr
    assert "\x1b" not in done.stderr


def test_questions_about_memory_need_accesses(build, trace):
    recording = trace(build("fib.c"))
    for question in (("who-wrote", "x"), ("memory", "0x10"), ("export", "--watch", "x")):
        done = cli(question[0], recording.path, *question[1:])
        assert done.returncode == 2
        assert "record it with --mem" in done.stderr
