"""What can't be mended is named as the emulator's, and nothing else is."""

import signal

import pytest

import emutrace
from tests.support import cli

REFUSED = ("ptrace", "prctl(PR_SET_SECCOMP)", "signal 64")


@pytest.fixture
def program(build):
    return build("repairs/shortfalls.c")


def test_refusals_are_named_after_a_failure(program):
    sentence = f"the failure may be QEMU's, which lacks {', '.join(REFUSED)};"
    assert sentence in cli("run", "--no-export", program, "calls", "1").stderr
    assert sentence in cli("info", "trace.emutrace").stdout


def test_refusals_are_only_kept_after_a_success(program):
    assert cli("run", "-q", "--no-export", program, "calls", "0").stderr == ""
    assert emutrace.open("trace.emutrace").outcome.refused_by_qemu == REFUSED


@pytest.mark.parametrize("how", ["vfork-maps", "vfork-killed"])
def test_lost_writes_of_a_vfork_child_are_named(program, how):
    assert "a vfork child's lost writes" in cli("run", "--no-export", program, how, "1").stderr


@pytest.mark.parametrize("need", ["timers", "second mapping"])
def test_a_missing_feature_is_named(program, need):
    (named,) = emutrace.run([program, need, "1"], export=False).outcome.refused_by_qemu
    assert named.endswith(need)


def test_a_missing_instruction_is_named(program):
    done = cli("run", "-q", "--no-export", program, "avx512")
    assert done.returncode == 132 and "instruction that this QEMU's processor lacks" in done.stderr


@pytest.mark.parametrize("how", ["trap", "raise", "nothing"])
def test_a_programs_own_failure_is_not_excused(program, how):
    outcome = emutrace.run([program, how, "1"], export=False).outcome
    assert outcome.exit_status and not outcome.qemu_faults and not outcome.refused_by_qemu


def test_a_crash_of_qemu_is_named(program):
    recording = emutrace.run([program, "frame", "0"], export=False)
    if recording.info(with_fingerprint=False)["qemu"].startswith("7.2"):
        assert recording.outcome.qemu_faults[0].startswith("QEMU itself crashed while it ran")
    else:
        assert recording.outcome.signal == signal.SIGSEGV
