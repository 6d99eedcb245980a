"""Sanitizers find nothing in a correct program, and report a real bug with their own status."""

import os
import subprocess

import pytest

from emutrace.arch import by_name
from tests.support import cli

LEAKED = "1230 byte(s) leaked in 10 allocation(s)"
FLAGS = {
    # GCC 12's inline checks use another shadow than its library, also on real processors.
    "riscv64": ("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0"),
    "i386": ("-Wl,--dynamic-linker={0}/ld-linux.so.2,--disable-new-dtags,-rpath={0}",),
}


@pytest.fixture
def sanitized(build):
    """`run` it, and give its status and the sanitizer's summary."""

    def run(guest, sanitizer, argument, *flags, before=()):
        toolchain = f"/usr/{by_name(guest).triplet}/lib"
        flags = (*flags, *(each.format(toolchain) for each in FLAGS.get(guest, ())), "-latomic")
        program = build("sanitized/bugs.c", guest, f"-fsanitize={sanitizer}", *flags)
        return outcome(*before, program, argument)

    return run


def outcome(*command):
    # Names would take most of the time.
    options = {f"{each}SAN_OPTIONS": "symbolize=0" for each in "ALT"}
    result = cli("run", "-q", "--no-export", *command, env={**os.environ, **options})
    summaries = (line for line in result.stderr.splitlines() if line.startswith("SUMMARY"))
    return result.returncode, next(summaries, result.stderr)


@pytest.mark.parametrize(
    ("guest", "sanitizer"),
    [
        *((guest, "address") for guest in ("x86_64", "riscv64", "arm", "i386")),
        ("aarch64", "thread"),  # Its search for leaks takes billions of instructions.
        ("x86_64", "thread"),
    ],
)
def test_a_correct_program_may_exit_while_threads_hold_blocks(sanitized, guest, sanitizer):
    assert sanitized(guest, sanitizer, "threads") == (0, "")


@pytest.mark.parametrize(
    ("guest", "sanitizer", "bug", "status", "summary"),
    [
        ("x86_64", "address", "leak", 1, LEAKED),
        ("riscv64", "address", "leak", 1, LEAKED),
        ("x86_64", "leak", "leak", 23, LEAKED),
        ("aarch64", "address", "overflow", 1, "heap-buffer-overflow"),
        ("aarch64", "thread", "race", 66, "data race"),
        ("x86_64", "thread", "race", 66, "data race"),
    ],
)
def test_a_bug_is_reported(sanitized, guest, sanitizer, bug, status, summary):
    found = sanitized(guest, sanitizer, bug)
    assert found[0] == status and summary in found[1]


def test_a_stripped_child_with_a_static_runtime(sanitized):
    parent = ("sh", "-c", '"$0" "$1"; exit $?')
    status, summary = sanitized("x86_64", "address", "leak", "-static-libasan", "-s", before=parent)
    assert status == 1 and LEAKED in summary


@pytest.mark.replayed
def test_a_preloaded_runtime(build):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    status, summary = outcome("-e", f"LD_PRELOAD={runtime}", build("sanitized/bugs.c"), "leak")
    assert status == 1 and LEAKED in summary


def test_a_shadow_past_the_hosts_addresses_is_named_as_qemus_limit(sanitized):
    status, said = sanitized("s390x", "address", "")
    assert status and "may be QEMU's, which lacks 53-bit addresses" in said
