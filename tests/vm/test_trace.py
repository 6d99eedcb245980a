"""What a machine's recording and its Perfetto trace show."""

import json

import numpy as np
import pytest

import emutrace
from emutrace.symbols.kernel import Kernel
from tests.support import MAIN_ARCHES, calls, cli
from tests.support.machines import paths_to
from tests.support.perfetto import loaded

UNDER = "select count(*) n from slice s where s.name = '{}' and exists (select 1 from "
UNDER += "ancestor_slice(s.id) a where a.name = '{}')"


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_perfetto_has_scheduling_arrows_and_interrupts(vm, pipe_program, guest):
    program = pipe_program(guest)
    recording = vm(guest, "sh", "-c", "./pipe; sleep 1", copies=[str(program)], export=True)
    with loaded("trace.pftrace") as query:

        def values(sql):
            return [next(iter(row.values())) for row in query(sql)]

        assert values("select count(*) from sched") == [recording.overview.context_switches + 1]
        assert values("select count(*) from thread where name = 'pipe'") == [2]
        assert {"Running", "R", "S"} <= set(values("select distinct state from thread_state"))
        assert values("select count(*) from sched join thread using (utid) where tid = 0")[0] > 0
        arrows = """select count(*) from flow join slice o on o.id = slice_out
            join slice i on i.id = slice_in where o.name = 'wakes pipe' and i.name = 'woken'
            and exists (select 1 from ancestor_slice(o.id) where name = 'pipe_write')"""
        assert values(arrows)[0] >= 15
        assert values(UNDER.format("pipe_write", "sys_write"))[0] >= 40
        assert values(UNDER.format("handle_mm_fault", "exception"))[0] > 50
        categories = set(values("select distinct category from slice"))
        assert {"kernel", "syscall", "fault", "interrupt", "irq"} <= categories
        assert "TIMER" in values("select name from slice where category = 'irq'")  # A softirq.
        assert any(
            "timer" in name for name in values("select name from slice where category = 'irq'")
        )
        written = (
            "select extract_arg(arg_set_id, 'debug.result') from slice where name = 'sys_write'"
        )
        assert values(written).count(1) == 40


def test_exports_agree_however_they_are_made(vm, pipe_program, monkeypatch):
    """A streamed export begins a syscall's slice before its result is known."""
    recording = vm("x86_64", pipe_program("x86_64"), export=True)
    monkeypatch.setattr("emutrace.engine.playback.BATCH_WORDS", 2000)
    recording.export("streamed.pftrace", max_slices=0)
    middle = recording.overview.end // 2
    recording.export("window.pftrace", start=middle, end=middle + 300_000)
    recording.export("wall.pftrace", clock="wall")
    sql = """select ts, dur, depth, name, category, extract_arg(arg_set_id, 'debug.result')
        from slice where category is not 'wake-up' order by ts, track_id, depth"""
    found = {}
    for name in ("trace", "streamed", "window", "wall"):
        with loaded(f"{name}.pftrace") as query:
            found[name] = sorted((tuple(row.values()) for row in query(sql)), key=str)
            assert query("select id from sched limit 1")
    assert found["trace"] == found["streamed"]
    assert len(found["wall"]) == len(found["trace"]) > len(found["window"]) > 1000


@pytest.mark.parametrize(("guest", "release"), [("x86_64", "6.1"), ("riscv64", "6.12")])
def test_io_uring(vm, build, capfd, guest, release):
    recording = vm(guest, build("machine/ring.c", guest, "-static"), release=release, export=True)
    file, magic = capfd.readouterr().out.split()
    assert magic == "ELF"
    assert not [call for call in recording.syscalls("read") if call.args["fd"] == int(file)]
    with loaded("trace.pftrace") as query:
        work = query(
            """select distinct name, extract_arg(arg_set_id, 'debug.fd') fd,
            extract_arg(arg_set_id, 'debug.user_data') data
            from slice where category = 'io_uring'"""
        )
    assert work == [{"name": "READ", "fd": int(file), "data": 4242}]


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_modules_come_and_go(vm, guest):
    script = "rmmod dummy brd; for m in brd dummy; do insmod /lib/modules/$m.ko; rmmod $m; done"
    recording = vm(guest, "sh", "-c", script, modules=["dummy", "brd"])
    ran = {(each.name, each.module) for each in recording.profile()}
    assert {("dummy_init_module", "dummy.ko"), ("brd_init", "brd.ko")} <= ran
    assert not {("brd", "dummy.ko"), ("dummy", "brd.ko")} & {(n.split("_")[0], m) for n, m in ran}
    assert calls(recording)["dummy_cleanup_module"] == 2
    assert all("do_one_initcall" in path for path in paths_to(recording, "brd_init"))
    assert recording.overview.guessed_frames == 0


def test_the_same_library_at_other_addresses(vm, pipe_program, capfd):
    """QEMU then reuses its translations."""
    program = pipe_program("aarch64")
    script = "echo 2 >/proc/sys/kernel/randomize_va_space; ./pipe; ./pipe"
    recording = vm("aarch64", "sh", "-c", script, copies=[str(program)])
    writes = [call for call in recording.syscalls("write", stacks=True) if "rounds" in call.text]
    writes = [call for call in writes if call.frames[0].module == "pipe"]
    first, second = ([frame.address for frame in call.frames] for call in writes)
    assert [frame.function for frame in writes[0].frames][:2] == ["_start", "__libc_start_main"]
    assert first != second and [a % 4096 for a in first] == [a % 4096 for a in second]
    assert (calls(recording)["send_byte"], recording.overview.guessed_frames) == (80, 0)


@pytest.mark.parametrize("how", ["abort", "term"])
def test_only_one_thread_takes_a_fatal_signal(vm, build, how):
    stacks = vm("x86_64", build("process/crash.c", "x86_64", "-static"), "thread", how).stacks()
    takers = [each for each in stacks if each.took_fatal_signal]
    assert ["fail" in [frame.function for frame in each.frames] for each in takers] == [True]


def test_the_vdso_has_names(vm):
    recording = vm("aarch64", "date")
    assert any("clock_gettime" in f.name for f in recording.profile() if "vdso" in f.module)


def test_accesses_of_kernel_and_program(vm, pipe_program):
    recording = vm("riscv64", pipe_program("riscv64"), mem=True)
    accesses = np.concatenate(list(recording.accesses()))
    in_kernel, to_kernel = accesses["pc"] >> 63 == 1, accesses["address"] >> 63 == 1
    one_byte = accesses["size"] == 1
    assert (in_kernel & ~to_kernel & one_byte & accesses["store"]).sum() >= 40  # The pipe's copies.
    assert not (~in_kernel & to_kernel & (accesses["pc"] >> 21 != 0x400)).any()  # But firmware's.
    (gap,) = recording.access_gaps(hex(accesses["address"][to_kernel].min()))
    assert "a write by a device" in gap and not recording.access_gaps("jiffies")
    # As in a kernel without CONFIG_KALLSYMS_ALL.
    for table in recording.reader.variables.values():
        table.names[:] = [name.replace("linux_banner", "unlisted") for name in table.names]
    assert "jiffies:8" in recording.access_gaps("jiffies")[0].replace("_64", "")
    assert not recording.access_gaps("jiffies:8")


def test_windows(vm, pipe_program):
    recording = vm(
        "aarch64", pipe_program("aarch64"), stop_at="pipe_write", last=20_000, export=True
    )
    assert recording.outcome.exit_status == 0
    assert 20_000 <= recording.overview.instructions < 500_000
    names = [frame.function for frame in recording.stacks()[0].frames]
    assert (names[0], names[-1]) == ("_start", "pipe_write") and "sys_write" in names
    with loaded("trace.pftrace") as query:
        assert query("select id from sched limit 1")


def test_report_splits_kernel_from_user(vm, pipe_program):
    vm("x86_64", pipe_program("x86_64"))
    reports = {
        space: json.loads(cli("report", "--json", f"--{space}", "trace.emutrace").stdout)
        for space in ("kernel", "user")
    }
    for space, report in reports.items():
        assert sum(each["self"] for each in report["functions"]) == report["spaces"][space]
    assert "% kernel" in cli("report", "trace.emutrace").stdout.splitlines()[0]
    info = emutrace.open("trace.emutrace").info()
    assert (info["mode"], info["kernel"][:5]) == ("system", "6.12.")


def test_a_kernel_without_types_says_what_is_lost(vm, pipe_program, monkeypatch):
    """Only a task's name can then be found, from init_task."""
    known = Kernel.offset_of
    monkeypatch.setattr(
        Kernel, "offset_of", lambda self, *path: known(self, *path) if path[1] == "comm" else None
    )
    recording = vm("aarch64", pipe_program("aarch64"), export=True)
    (loss,) = recording.outcome.losses
    assert "pids are made up" in loss and recording.overview.guessed_frames == 0
    assert not any("send_byte" in path for path in paths_to(recording, "await_byte"))
    with loaded("trace.pftrace") as query:
        assert len(query("select utid from thread where name = 'pipe'")) == 2


def test_a_kernel_without_symbols_says_what_is_lost(vm, pipe_program, monkeypatch):
    monkeypatch.setattr(Kernel, "address_of", lambda self, name: None)
    recording = vm("aarch64", pipe_program("aarch64"))
    (loss,) = recording.outcome.losses
    assert "one track per vCPU" in loss and recording.outcome.exit_status == 0
    assert [each.name for each in recording.stacks()] == ["vCPU 0"]
    assert calls(recording)["send_byte"] == 40
