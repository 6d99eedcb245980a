import pytest

from emutrace import syscalls
from emutrace.base.errors import EmutraceError
from tests.syscalls.guests import AARCH64, ARM, X86_64


def chosen(expression, guest=X86_64):
    return {syscalls.name(guest, number) for number in syscalls.select(guest, expression)}


def test_names_and_numbers():
    assert chosen("openat, read,1,999") == {"openat", "read", "write", "999"}


@pytest.mark.parametrize(
    ("expression", "inside", "outside"),
    [
        ("%file", "openat execve statx getcwd renameat2", "read fstat connect"),
        ("%desc", "read openat mmap socket pipe2 ppoll", "getpid unlink brk"),
        ("%network", "socket accept4 sendmsg", "read"),
        ("%process", "clone3 execve exit_group wait4 kill", "getpid"),
        ("%memory", "brk mmap mprotect shmat", "read"),
        ("%signal", "rt_sigaction rt_sigreturn tgkill", "wait4"),
        ("!%memory,read", "write openat", "mmap read"),
    ],
)
def test_classes(expression, inside, outside):
    assert chosen(expression) >= set(inside.split())
    assert chosen(expression).isdisjoint(outside.split())


def test_wide_versions_share_their_classes():
    assert chosen("%file,%network", ARM) >= {"chown32", "utimensat_time64", "recvmmsg_time64"}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("read,opnat", "unknown syscall 'opnat': did you mean openat"),
        ("open", "aarch64 has no syscall 'open': did you mean .*openat"),
        ("network", "did you mean %network"),
        ("%files", "unknown syscall class '%files': choose from %clock, %creds, %desc, %file"),
        ("", "unknown syscall '': give names"),
    ],
)
def test_mistakes_get_advice(expression, message):
    with pytest.raises(EmutraceError, match=message):
        syscalls.select(AARCH64, expression)
