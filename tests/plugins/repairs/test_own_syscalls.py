"""Syscalls that QEMU handles by itself are recorded like any other."""

import pytest


@pytest.mark.parametrize(
    ("guest", "expected"),
    [
        ("arm", {"set_tls", "cacheflush", "get_tls"}),
        ("riscv64", {"riscv_flush_icache"}),
        ("x86_64", {"time"}),
    ],
)
def test_they_work_and_are_recorded(build, trace, guest, expected):
    recording = trace(build("repairs/own_syscalls.c", guest, "-static"))
    assert recording.outcome.exit_status == 0
    assert expected <= {call.name for call in recording.syscalls()}
