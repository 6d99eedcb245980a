"""A machine's trace against what QEMU and the guest's own kernel say."""

import re

import numpy as np
import pytest

from emutrace.base.c import KernelEventKind
from tests.engine.stacks.claims import assert_exact, build_scenarios
from tests.support import MAIN_ARCHES, PROGRAMS, calls
from tests.support.machines import in_order, kernel_events, paths_to

NO_FRAMES = re.compile(r"^__x86_.*thunk|^(srso|retbleed)_|^__SCT__|^__fentry__|^__pfx_|^\[tramp")
WRITE_WAKES = ("main", "send_byte", "sys_write", "vfs_write", "pipe_write")


def assert_pipe_is_followed(recording, output):
    assert (output, recording.outcome.exit_status) == ("20 rounds\n", 0)
    assert (recording.outcome.losses, recording.overview.guessed_frames) == ((), 0)
    counts = calls(recording)
    assert (counts["send_byte"], counts["await_byte"]) == (40, 41)
    assert [name for name in counts if NO_FRAMES.search(name)] == []
    assert any(in_order(WRITE_WAKES, path) for path in paths_to(recording, "try_to_wake_up"))
    # One stack per task: nothing of the writer is under the reader.
    assert not any("send_byte" in path for path in paths_to(recording, "await_byte"))
    assert sum(recording.overview.spaces.values()) == recording.overview.instructions


@pytest.mark.parametrize("qemu", [None, "10.0", "11.1"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_every_qemu(vm, pipe_program, capfd, guest, qemu):
    recording = vm(guest, pipe_program(guest), qemu=qemu)
    assert_pipe_is_followed(recording, capfd.readouterr().out)


@pytest.mark.parametrize(
    ("guest", "qemu", "release", "options"),
    [
        ("x86_64", None, "6.1", {"cpu": "Nehalem", "append": "kaslr"}),  # It isolates page tables.
        ("x86_64", "11.1", "6.12", {"cpu": "EPYC"}),  # It needs return thunks.
        ("aarch64", "10.0", "6.1", {"append": "kaslr kpti=on", "smp": 2}),
        ("riscv64", None, "6.12", {}),
    ],
)
def test_a_whole_boot(vm, pipe_program, capfd, guest, qemu, release, options):
    program = pipe_program(guest)
    script = f"./{program.name}; grep ctxt /proc/stat >&2"
    chosen = {"qemu": qemu, "release": release, "copies": [str(program)], **options}
    recording = vm(guest, "sh", "-c", script, boot=True, **chosen)
    output, errors = capfd.readouterr()
    assert_pipe_is_followed(recording, output)
    icount = recording.outcome.icount
    assert abs(recording.overview.instructions - icount) <= icount * 0.001 / 100
    assert any("start_kernel" in path for path in paths_to(recording, "rest_init"))

    # The kernel counted at some moment within the read.
    events, log = kernel_events(recording), list(recording.syscalls("read,write"))
    switches = events["time"][events["kind"] == KernelEventKind.LEAVES]
    read = next(call for call in log if call.name == "read" and '"cpu ' in call.text)
    following = next(call for call in log if call.tid == read.tid and call.time > read.time)
    counted = int(errors.split()[-1])
    assert (switches < read.time).sum() <= counted <= (switches < following.time).sum()


@pytest.mark.parametrize(
    ("guest", "qemu", "smp"), [("x86_64", None, 1), ("riscv64", "10.0", 1), ("aarch64", "11.1", 2)]
)
def test_context_switches_equal_the_kernels_count(vm, build, capfd, guest, qemu, smp):
    recording = vm(guest, build("machine/switches.c", guest, "-O2"), qemu=qemu, smp=smp)
    events = kernel_events(recording)
    first, last = np.concatenate(list(recording.calls("counted")))
    times = events["time"][events["kind"] == KernelEventKind.LEAVES]
    # The kernel counted at some moment within each read, and another CPU may switch meanwhile.
    least = ((first["end"] < times) & (times < last["start"])).sum()
    most = ((first["start"] < times) & (times < last["end"])).sum()
    assert 150 < least <= int(capfd.readouterr().out) <= most
    runs = events[events["kind"] == KernelEventKind.RUNS]
    assert set(runs["cpu"].tolist()) == set(range(smp))


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_a_sleepers_stack_is_the_kernels_own_backtrace(vm, capfd, guest):
    script = "mkfifo f; exec 3<>f; head <&3 & sleep 1; echo $!; cat /proc/$!/stack"
    recording = vm(guest, "sh", "-c", script)
    pid, *lines = capfd.readouterr().out.splitlines()
    theirs = [re.search(r"\] (\w+)", line)[1] for line in reversed(lines)]
    (stack,) = (each for each in recording.stacks() if each.tid == int(pid))
    names = [frame.function for frame in stack.frames]
    ours = names[names.index("sys_read") + 1 : names.index("schedule")]  # It hides the scheduler.
    assert (stack.syscall, ours[1:]) == ("read", theirs[1:])
    assert len(ours) > 4


@pytest.mark.parametrize("storm", [[], ["STORM=1"]], ids=["calm", "storm"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_hard_control_flow_in_user_mode(vm, build, guest, storm):
    assert_exact(vm(guest, build_scenarios(build, guest, "-O2"), env=storm))


def test_interrupts_and_firmware_in_the_middle_of_a_switch(vm, build):
    storm = PROGRAMS / "machine/dense_storm.c"
    program = build_scenarios(
        build, "riscv64", "-O2", "-static", storm, sources=("copied_stacks.c",)
    )
    recording = vm("riscv64", program)
    assert_exact(recording)
    assert calls(recording)["on_alarm"] > 1000


def test_vcpus_on_threads_of_their_own(vm, build, capfd):
    """So it is with a QEMU whose icount is unfair to them."""
    recording = vm("aarch64", build_scenarios(build, "aarch64", "-O2"), smp=2)
    assert_exact(recording)


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_syscalls_that_a_signal_interrupts(vm, build, guest):
    recording = vm(guest, build("machine/interrupted.c", guest, "-O1", "-static", "-w"))
    reads = [call for call in recording.syscalls("read", stacks=True) if call.args["fd"] == 3]
    assert [call.error for call in reads] == ["ERESTARTSYS", None, "EINTR"]
    for call in reads:
        stack = " ".join(frame.function for frame in call.frames)
        assert re.search(r" main read_until_alarm( \w*(read|syscall_cancel))+$", stack)
    assert all("read_until_alarm" in path for path in paths_to(recording, "feed"))
