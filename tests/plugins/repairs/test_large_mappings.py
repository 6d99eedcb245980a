"""Mappings of terabytes work as on Linux, and cost the host next to nothing."""

import resource
import subprocess

import pytest

from tests.support import MAIN_ARCHES, cli


def limit_processor_time():
    """So that a QEMU that visits every page is ended before it has eaten the host's memory."""
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, "s390x"])
def test_they_behave_as_natively(build, guest):
    expected = subprocess.check_output(
        build("repairs/terabytes.c", "x86_64", "-O1", "-w"), text=True
    )
    program = build("repairs/terabytes.c", guest, "-O1", "-w")
    result = cli("run", "-q", "--no-export", program, preexec_fn=limit_processor_time)
    assert (result.returncode, result.stdout) == (0, expected)
