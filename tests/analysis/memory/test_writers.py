"""who-wrote and memory, where the last store of the thread itself is not the answer."""

import json
import signal

import numpy as np
import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES, cli
from tests.support.machines import system_qemu

GUESTS = [*MAIN_ARCHES, *MORE_ARCHES]


def writer(write):
    return write.frames[-1].function


@pytest.mark.parametrize("guest", GUESTS)
def test_all_that_a_syscall_changes_is_its_write(build, capfd, guest):
    program = build("memory/kernel_writes.c", guest, "-static", "-w")
    recording = emutrace.run(program, mem=True, export=False)
    rows = np.concatenate([each[each["by_syscall"]] for each in recording.accesses()])
    stored = {
        address + at: value >> 8 * at & 0xFF
        for address, value, size in rows[["address", "value", "size"]].tolist()
        for at in range(size)
    }
    lines = capfd.readouterr().out.splitlines()
    assert len(lines) >= 90
    for name, start, before, after in map(str.split, lines):
        pairs = enumerate(zip(bytes.fromhex(before), bytes.fromhex(after), strict=True))
        changed = {int(start, 16) + at: new for at, (old, new) in pairs if old != new}
        assert changed, name
        assert changed.items() <= stored.items(), name
        assert int(start, 16) + len(before) // 2 - 1 not in stored, name


@pytest.mark.parametrize("guest", GUESTS)
def test_signals_threads_mappings_and_other_processes(build, capfd, guest):
    program = build("memory/other_writers.c", guest, "-static", "-w")
    recording = emutrace.run(program, mem=True, export=False)
    places = dict(map(str.split, capfd.readouterr().out.splitlines()))
    parent, child = (each.pid for each in recording.overview.processes)

    def writes(name):
        return list(recording.who_wrote(places.get(name, name), pid=parent))

    frame, older = writes("frame")
    assert (frame.signal, writer(frame)) == (signal.SIGUSR1, "delivery of SIGUSR1")
    assert writer(older) == "kernel"
    cleared, given, _ = writes("thread_id")
    assert (cleared.syscall, cleared.value) == ("exit", 0)
    assert (given.syscall, given.value) == ("clone", cleared.tid)
    assert writes("abandoned:4")[0].syscall == "exit"
    for name in ("mmap", "madvise", "brk"):
        new, old = writes(name)
        assert (new.syscall.removesuffix("2"), new.data, writer(old)) == (name, None, "fill")
        assert recording.memory(places[name], size=1).known == (False,)
    assert [writer(each) for each in writes("kept")] == ["fill"]
    for name in ("inherited", "aliased", "attached"):
        assert [(each.pid, each.value) for each in writes(name)] == [(child, 2), (parent, 1)]
        assert recording.memory(places[name], size=1).data == b"\2"
    unknown, old = writes("unknown")
    assert (unknown.unknown_writer, unknown.value, unknown.frames) == (True, 3, ())
    assert recording.memory(places["unknown"], old.time, size=1).uncertain == (False,)
    assert recording.memory(places["unknown"], old.time + 1, size=1).uncertain == (True,)
    assert [writer(each) for each in writes("lock")] == ["sharing"]
    open_to_others = {name for name, place in places.items() if recording.access_gaps(place)}
    assert open_to_others == {"aliased", "attached", "unknown"}
    for command in ("who-wrote", "memory") if guest == "x86_64" else ():
        assert "a write to its file" in cli(command, recording.path, places["aliased"]).stderr


@pytest.fixture(scope="module")
def handover(build, tmp_path_factory):
    output = tmp_path_factory.mktemp("handover") / "trace"
    return emutrace.run(build("memory/handover.c"), mem=True, export=False, output=output)


def test_the_order_of_stamps_beats_that_of_clocks(handover):
    last, first = handover.who_wrote("spaced")
    assert (writer(last), writer(first)) == ("last_writer", "first_writer")
    assert (last.may_be_last, last.unordered, first.may_be_last) == (True, False, False)
    assert last.time < first.time
    assert list(handover.who_wrote("spaced", last.time)) == [last, first]
    assert [each.value for each in handover.who_wrote("spaced", first.time)] == [1]
    moments = {None: 2, last.time: 2, last.time - 1: 1, first.time: 1}
    for time, value in moments.items():
        found = handover.memory("spaced", time)
        assert (found.data[0], any(found.uncertain)) == (value, False)
    assert handover.memory("spaced", first.time, tid=last.tid).data[0] == 2
    *_, watched = handover.memory_counters(["spaced"])
    assert watched.values.tolist() == [1, 2]


def test_every_write_that_may_be_the_last_is_shown(handover):
    shown = json.loads(cli("who-wrote", handover.path, "unread", "-n", "1", "--json").stdout)
    marks = {(each["value"], each["may_be_last"], each["unordered"]) for each in shown["writes"]}
    assert marks == {(1, True, True), (2, True, True)}
    assert cli("who-wrote", handover.path, "unread", "-n", "1").stdout.count("may be the last") == 2
    assert json.loads(cli("memory", handover.path, "unread", "--json").stdout)["uncertain"] == [0]
    assert "1 marked * may have another value" in cli("memory", handover.path, "unread").stdout


def test_a_later_load_tells_which_was_the_last(handover):
    last, first = handover.who_wrote("checked")
    assert (last.value, last.may_be_last, last.unordered) == (2, True, False)
    assert (first.value, first.may_be_last) == (1, False)
    assert not any(handover.memory("checked").uncertain)


def test_writes_to_a_mapped_file_and_by_an_ioctl(build, capfd):
    recording = emutrace.run(build("memory/mapped_file.c", "x86_64", "-w"), mem=True, export=False)
    changed, kept = capfd.readouterr().out.split()
    assert "written afterwards" in cli("who-wrote", recording.path, changed).stderr
    assert recording.access_gaps(kept) == []
    assert [(each.syscall, each.value) for each in recording.who_wrote("waiting")] == [("ioctl", 3)]
    assert writer(next(recording.who_wrote("flags+4"))) == "main"


def test_a_newer_qemu_shows_the_stores_of_the_floating_point_units(build, capfd):
    """QEMU 7.2 reports them itself."""

    def stored(recording):
        own = capfd.readouterr().out.strip()
        (pid,) = (each.pid for each in recording.overview.processes if "x87" in each.command[0])
        assert writer(next(recording.who_wrote(f"{own}+9", pid=pid))) == "main"
        area = recording.memory("areas", pid=pid)
        writes = (each for each in recording.who_wrote("areas", pid=pid) if each.frames)
        spans = ((e.address - area.address, e.size) for e in writes if writer(e) == "main")
        return {start + at for start, size in spans for at in range(size)}

    program = build("memory/x87_stores.c", "x86_64", "-static", "-fno-builtin")
    expected = stored(emutrace.run(program, mem=True, export=False))
    expected |= set(range(4096, 4096 + 160))  # It leaves out the padding, which a processor fills.
    qemu = system_qemu("x86_64", "11.1")
    found = stored(emutrace.vm(program, qemu=qemu, mem=True, export=False))
    assert found == {at for at in expected if at < 5 * 1024}  # A machine's processor has no xsave.
