"""32-bit programs on a 64-bit kernel."""

import signal

import pytest

import emutrace
from tests.support import calls


@pytest.mark.parametrize(("machine", "guest"), [("x86_64", "i386"), ("aarch64", "arm")])
def test_a_childs_syscalls_go_by_its_own_table(build, machine, guest):
    copies = [f"{build('machine/narrow.c', guest, '-static', '-w')}:/narrow"]
    recording = emutrace.vm(["sh", "-c", "/narrow"], arch=machine, copies=copies, export=False)
    (process,) = (each for each in recording.overview.processes if each.command == ("/narrow",))
    assert process.arch == guest
    only = "mmap2,access,pause,getppid,exit_group"
    *_, mapping, access, pause, in_handler, end = recording.syscalls(
        only, pid=process.pid, stacks=True
    )
    assert mapping.text == "mmap2(NULL, 12288, PROT_READ, MAP_PRIVATE, 77, 20480) = -1 EBADF"
    assert access.text == 'access("/missing", F_OK) = -1 ENOENT'
    assert (pause.text, end.text) == ("pause() = -1 EINTR", "exit_group(0) = ?")
    frames = {frame.function: frame.signal for frame in in_handler.frames}
    assert (frames["main"], frames["on_alarm"]) == (None, signal.SIGALRM)
    assert calls(recording)["sys_getppid"] == 2  # With the shell's.


def test_a_64_bit_program_may_make_one(build):
    recording = emutrace.vm(build("machine/narrow.c", "x86_64", "-static", "-w"), export=False)
    assert "close(77) = -1 EBADF" in [call.text for call in recording.syscalls("close")]
