"""A correct program behaves as it does natively. Each one here checks itself."""

import resource
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES, call_trees, calls, cli

PROGRAMS = ("handlers", "threads", "vfork", "limits", "commands", "proc")
FLAGS = ("-static", "-O1", "-fno-omit-frame-pointer", "-fno-inline", "-lm")


def succeeded(recording, *refused):
    outcome = recording.outcome
    return (outcome.exit_status, outcome.qemu_faults, outcome.refused_by_qemu) == (0, (), refused)


@pytest.mark.parametrize("name", PROGRAMS)
def test_passes_natively(build, name):
    subprocess.run([build(f"repairs/{name}.c", "x86_64", *FLAGS)], check=True)


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
@pytest.mark.parametrize("name", PROGRAMS)
def test_passes_traced(build, name, guest):
    recording = emutrace.run([build(f"repairs/{name}.c", guest, *FLAGS)], export=False)
    lacks_robust = name == "threads" and guest in ("arm", "i386", "s390x")
    assert succeeded(recording, *["robust mutexes between processes"] * lacks_robust)
    assert recording.complete
    assert recording.overview.guessed_frames == 0


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.replayed
def test_passes_on_new_qemu(build, new_qemu, name):
    program = build(f"repairs/{name}.c", "aarch64", *FLAGS)
    assert succeeded(emutrace.run([program], export=False, qemu=new_qemu))


@pytest.mark.parametrize("guest", ["x86_64", "i386"])
def test_moved_frames_leave_stacks_and_counts_exact(build, trace, guest):
    recording = trace(build("repairs/handlers.c", guest, *FLAGS))
    tree = call_trees(recording, {"main", "two_at_once", "in_the_midst_of_work", "handler"})[0]
    once = ["handler", "two_at_once", "  handler", "  handler", "in_the_midst_of_work", "  handler"]
    assert tree.splitlines() == ["main", *[f"  {line}" for line in once] * 4]
    assert calls(recording)["informed_handler"] == 8


@pytest.mark.parametrize("guest", ["x86_64", "i386"])
def test_unmasked_exceptions_trap(build, guest):
    flags = (*FLAGS, "-msse2", "-mfpmath=sse")
    subprocess.run([build("repairs/float_traps.c", "x86_64", *flags)], check=True)
    recording = emutrace.run([build("repairs/float_traps.c", guest, *flags)], export=False)
    assert succeeded(recording) and recording.overview.guessed_frames == 0
    (tree,) = call_trees(recording, {"in_one_block", "mask_and_retry"})
    assert tree.splitlines() == ["in_one_block", "  mask_and_retry"]


def test_repairs_outlast_the_recording(build):
    program = build("repairs/handlers.c", "x86_64", *FLAGS)
    assert succeeded(emutrace.run([program], export=False, stop_at="main"))


def test_the_recording_has_the_guests_own_calls(build):
    recording = emutrace.run([build("repairs/limits.c", "s390x", *FLAGS)], export=False)
    made = list(recording.syscalls())
    assert not any(call.name in ("getpid", "mprotect") and call.error for call in made)
    assert {call.result for call in made if call.name == "prlimit64"} == {0}
    assert "ENOMEM" in {call.error for call in made if call.name == "mmap"}


def limited(which, soft):
    return lambda: resource.setrlimit(which, (soft, resource.getrlimit(which)[1]))


def test_the_stack_limit_from_outside_changes_no_count(build):
    program, found = build("repairs/limits.c", "x86_64", *FLAGS), []
    for limit in (64 << 20, 4 << 20, resource.RLIM_INFINITY):
        status = cli(
            "run", "--no-export", program, "3", preexec_fn=limited(resource.RLIMIT_STACK, limit)
        ).returncode
        recording = emutrace.open("trace.emutrace")
        own = {each.name: each.self for each in recording.profile()}
        found.append((status, own["descend"], own["brk"], [c.name for c in recording.syscalls()]))
    assert found[0][0] == 0 and found[0] == found[1] == found[2]


def holds_a_guest(core):
    """The kernel lists the mapped files near the start, and QEMU lists none."""
    with core.open("rb") as file:
        return b"tcg_trace" not in file.read(1 << 18)


@pytest.mark.parametrize("guest", ["x86_64", "riscv64"])
def test_a_crash_leaves_what_it_would_natively(build, guest):
    def crash(run, folder):
        Path(folder).mkdir()
        allow_cores = limited(resource.RLIMIT_CORE, 500 << 20)
        done = run(cwd=folder, preexec_fn=allow_cores, capture_output=True, text=True)
        return done.stderr, [file.stat().st_blocks * 512 for file in Path(folder).iterdir()]

    native, program = (build("repairs/limits.c", each, *FLAGS) for each in ("x86_64", guest))
    _, expected = crash(lambda **how: subprocess.run([native, "100"], **how), "native")
    arguments = ("run", "-q", "--no-export", "-o", "../crash", program, "100")
    errors, sizes = crash(lambda **how: cli(*arguments, **how), "traced")
    assert len(sizes) == len(expected) and sum(sizes) < 200 << 20
    remark = "emutrace: a core file of limits holds QEMU, not the program\n"
    remarks = ["" if holds_a_guest(core) else remark for core in Path("traced").iterdir()]
    assert errors in (remarks or ["", remark])  # This host may keep its cores elsewhere.


@pytest.mark.parametrize("guest", ["x86_64", "arm", "s390x"])
def test_a_wait_status_tells_of_a_core(build, guest):
    native, program = (build("repairs/cores.c", each, *FLAGS) for each in ("x86_64", guest))
    expected = subprocess.check_output([native], text=True)
    assert cli("run", "-q", "--no-export", program).stdout == expected
