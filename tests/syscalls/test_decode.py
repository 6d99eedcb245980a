import json
from struct import pack

import pytest

from emutrace import syscalls
from emutrace.base.c import CaptureSize
from tests.syscalls.guests import AARCH64, ARM, I386, RISCV64, S390X, X86_64, Changed, call

INET = pack("<H", 2) + pack(">H4B8x", 8080, 127, 0, 0, 1)
INET_TEXT = "{family=AF_INET, address=127.0.0.1, port=8080}"
THREAD = 0x80000 | 0x100000 | 0x200000
THREAD_TEXT = "CLONE_SETTLS|CLONE_PARENT_SETTID|CLONE_CHILD_CLEARTID"


def length(before, after):
    return Changed(pack("<i", before), pack("<i", after))


# fmt: off
LINES = [
    (X86_64, "openat", (-100, b"/etc/passwd", 0o2000000), 3,
     'openat(AT_FDCWD, "/etc/passwd", O_RDONLY|O_CLOEXEC) = 3'),
    (X86_64, "open", (b"/tmp", 0o20200002, 0o600), -13,
     'open("/tmp", O_RDWR|O_TMPFILE, 0600) = -1 EACCES'),
    (AARCH64, "openat", (4, 0xBAD, 0o40000 | 1 << 31), -14,
     "openat(4, 0xbad, O_RDONLY|O_DIRECTORY|0x80000000) = -1 EFAULT"),
    (RISCV64, "openat", (4, 0, 0o40000), -4000, "openat(4, NULL, O_RDONLY|O_DIRECT) = -1 4000"),
    (X86_64, "read", (0, b'a"\\\n\x1b\xff\xc3\xa9', 99), 8,
     r'read(0, "a\"\\\n\x1b\xffé", 99) = 8'),
    (X86_64, "read", (0, b"", 9), -512, "read(0, 0x1000, 9) = ? ERESTARTSYS"),
    (X86_64, "write", (1, b"x" * 65, 65), 65, f'write(1, "{"x" * 64}"..., 65) = 65'),
    (X86_64, "write", (1, b"x" * 64, 64), 64, f'write(1, "{"x" * 64}", 64) = 64'),
    (X86_64, "write", (1, b"\\...", 4), 4, r'write(1, "\\...", 4) = 4'),
    (X86_64, "writev", (1, b"x" * 70, 2), 70, f'writev(1, "{"x" * 64}"..., 2) = 70'),
    (X86_64, "getcwd", (b"/srv\0", 99), 5, 'getcwd("/srv", 99) = 5'),
    (X86_64, "rt_sigreturn", (), -513, "rt_sigreturn() = ?"),
    (X86_64, "exit_group", (-1,), None, "exit_group(-1) = ?"),
    (X86_64, "execve", (b"/bin/ls", b"ls\0\0-l\0", 0x20), None,
     'execve("/bin/ls", ["ls", "", "-l"], 0x20) = ?'),
    (X86_64, "umask", (0o22,), 0o77, "umask(022) = 077"),
    (S390X, "pipe2", (pack(">ii", 3, 4), 0o2000000), 0, "pipe2([3, 4], O_CLOEXEC) = 0"),
    (X86_64, "fcntl", (3, 3, 77), 0o2001, "fcntl(3, F_GETFL) = O_WRONLY|O_APPEND"),
    (X86_64, "fcntl", (3, 999, 77), -22, "fcntl(3, 999, 0x4d) = -1 EINVAL"),
    (X86_64, "ioctl", (1, 0x5413, pack("<HH", 24, 80)), 0,
     "ioctl(1, TIOCGWINSZ, {rows=24, columns=80}) = 0"),
    (X86_64, "ioctl", (1, 0xC0101234, 16), -25, "ioctl(1, 0xc0101234, 0x10) = -1 ENOTTY"),
    (X86_64, "prctl", (15, b"worker"), 0, 'prctl(PR_SET_NAME, "worker") = 0'),
    (X86_64, "futex", (16, 0x189, 2, pack("<qq", 1, 5), 7, -1), -110,
     "futex(0x10, FUTEX_WAIT_BITSET|FUTEX_PRIVATE_FLAG|FUTEX_CLOCK_REALTIME, 2, {sec=1, nsec=5},"
     " 0xffffffff) = -1 ETIMEDOUT"),
    (X86_64, "poll", (Changed(pack("<iHH", 3, 1, 0), pack("<iHH", 3, 1, 17)), 1, -1), 1,
     "poll([{fd=3, events=POLLIN, revents=POLLIN|POLLHUP}], 1, -1) = 1"),
    (S390X, "pselect6", (66, pack(">QQ", 9, 6), 0, 0, 0, 0), 1,
     "pselect6(66, [0, 3, 65], NULL, NULL, NULL, NULL) = 1"),
    (X86_64, "sched_getaffinity", (0, 128, pack("<Q", 5)), 8,
     "sched_getaffinity(0, 128, [0, 2]) = 8"),
    (X86_64, "utimensat", (3, 0, pack("<4q", 1, 2, 0, (1 << 30) - 1), 0), 0,
     "utimensat(3, NULL, [{sec=1, nsec=2}, {sec=0, nsec=UTIME_NOW}], 0) = 0"),
    (X86_64, "prlimit64", (0, 3, 0, pack("<Qq", 8, -1)), 0,
     "prlimit64(0, RLIMIT_STACK, NULL, {soft=8, hard=RLIM_INFINITY}) = 0"),
    (X86_64, "shmget", (0, 4096, 0o1600), 7, "shmget(0x0, 4096, IPC_CREAT|0600) = 7"),
    # Signals and children.
    (S390X, "rt_sigprocmask", (0, pack(">Q", 2 | 1 << 33), pack(">q", ~0x100), 8), 0,
     "rt_sigprocmask(SIG_BLOCK, [SIGINT, SIGRT_2], {all_but=[SIGKILL]}, 8) = 0"),
    (ARM, "rt_sigaction", (2, pack("<IIIQ", 1, 0x10000004, 0, 1), 0, 8), 0,
     "rt_sigaction(SIGINT, {handler=SIG_IGN, flags=SA_SIGINFO|SA_RESTART, restorer=NULL,"
     " mask=[SIGHUP]}, NULL, 8) = 0"),
    (RISCV64, "rt_sigaction", (11, 0, pack("<QQQ", 64, 0, 0), 8), 0,
     "rt_sigaction(SIGSEGV, NULL, {handler=0x40, flags=0, mask=[]}, 8) = 0"),
    (X86_64, "kill", (-7, 0), 0, "kill(-7, 0) = 0"),
    (X86_64, "wait4", (-1, pack("<i", 0x300)), 9, "wait4(-1, {exited=3}, 0, NULL) = 9"),
    (X86_64, "wait4", (-1, pack("<i", 0x8B)), 9,
     "wait4(-1, {killed=SIGSEGV, core_dumped=true}, 0, NULL) = 9"),
    (X86_64, "wait4", (9, pack("<i", 0x137F), 2), 9,
     "wait4(9, {stopped=SIGSTOP}, WUNTRACED, NULL) = 9"),
    (X86_64, "wait4", (9, pack("<i", 0x300), 1), 0, "wait4(9, 0x1000, WNOHANG, NULL) = 0"),
    (X86_64, "clone", (17, 0, 5, 6, 7), 9, "clone(SIGCHLD, NULL) = 9"),
    # Sockets.
    (X86_64, "socket", (10, 0o2000001, 6), 3,
     "socket(AF_INET6, SOCK_STREAM|SOCK_CLOEXEC, IPPROTO_TCP) = 3"),
    (X86_64, "connect", (3, INET, 16), -111, f"connect(3, {INET_TEXT}, 16) = -1 ECONNREFUSED"),
    (X86_64, "accept4", (3, INET, length(128, 16), 0o4000), 4,
     f"accept4(3, {INET_TEXT}, 16, SOCK_NONBLOCK) = 4"),
    (X86_64, "getsockname", (3, b"\1\0/run/long", length(6, 12)), 0,
     'getsockname(3, {family=AF_UNIX, path="/run"}, 12) = 0'),
    (X86_64, "recvfrom", (3, b"hi", 9, 0, b"", length(16, 0)), 2,
     'recvfrom(3, "hi", 9, 0, 0x1000, 0) = 2'),
    (X86_64, "sendmsg",
     (3, {CaptureSize.MESSAGE_NAME: INET, CaptureSize.MESSAGE_DATA: b"hi"}, 0x4000), 2,
     f'sendmsg(3, {{name={INET_TEXT}, data="hi"}}, MSG_NOSIGNAL) = 2'),
    (X86_64, "setsockopt", (3, 6, 1, pack("<i", 1), 4), 0,
     "setsockopt(3, SOL_TCP, TCP_NODELAY, 1, 4) = 0"),
    (X86_64, "getsockopt", (3, 1, 4, pack("<i", 111), length(4, 4)), 0,
     "getsockopt(3, SOL_SOCKET, SO_ERROR, 111, 4) = 0"),
    # 32-bit guests, whose registers may arrive sign-extended, and calls that pass a block.
    (ARM, "pread64", (3, b"a", 1, 77, -1, 1), 1, 'pread64(3, "a", 1, 8589934591) = 1'),
    (I386, "pread64", (3, b"a", 1, -1, 1, 77), 1, 'pread64(3, "a", 1, 8589934591) = 1'),
    (ARM, "preadv", (3, b"a", 1, 2, 1), 1, 'preadv(3, "a", 1, 4294967298) = 1'),
    (X86_64, "preadv2", (3, b"a", 1, 2, 1, 8), 1, 'preadv2(3, "a", 1, 2, RWF_NOWAIT) = 1'),
    (ARM, "_llseek", (3, -1, -2, pack("<q", 8), 1), 0, "_llseek(3, -2, 8, SEEK_CUR) = 0"),
    (ARM, "mmap2", (-4096, 1, 1, 2, 3, 2), -8192,
     "mmap2(0xfffff000, 1, PROT_READ, MAP_PRIVATE, 3, 8192) = 0xffffe000"),
    (ARM, "nanosleep", (pack("<ii", 1, 2),), 0, "nanosleep({sec=1, nsec=2}, NULL) = 0"),
    (ARM, "clock_gettime64", (1, pack("<qi", 1 << 40, 2)), 0,
     "clock_gettime64(CLOCK_MONOTONIC, {sec=1099511627776, nsec=2}) = 0"),
    (I386, "setuid32", (70000,), 0, "setuid32(70000) = 0"),
    (S390X, "mmap", (pack(">4QqQ", 0, 9, 3, 0x22, -1, 0),), 1 << 40,
     "mmap(NULL, 9, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x10000000000"),
    (S390X, "mmap", (0xBAD,), -14, "mmap(0xbad) = -1 EFAULT"),
    (I386, "socketcall", (1, pack("<3I", 2, 2, 17)), 3,
     "socketcall(SYS_SOCKET, AF_INET, SOCK_DGRAM, IPPROTO_UDP) = 3"),
    (S390X, "socketcall", (3, pack(">3Q", 3, 64, 16)), 0,
     "socketcall(SYS_CONNECT, 3, 0x40, 16) = 0"),
]
# fmt: on


@pytest.mark.parametrize(
    ("guest", "name", "arguments", "result", "expected"), LINES, ids=[line[1] for line in LINES]
)
def test_line(guest, name, arguments, result, expected):
    assert call(guest, name, *arguments, result=result).text() == expected


def test_json():
    decoded = call(AARCH64, "openat", -100, b"caf\xc3\xa9\\\xff", 0o101, 0o644, result=-2)
    assert json.loads(json.dumps(decoded._asdict())) == {
        "name": "openat",
        "args": {
            "dirfd": "AT_FDCWD",
            "path": r"café\\\xff",
            "flags": "O_WRONLY|O_CREAT",
            "mode": "0644",
        },
        "result": -1,
        "error": "ENOENT",
    }


@pytest.mark.parametrize(
    ("guest", "arguments"),
    [
        (X86_64, (THREAD, 1, 2, 3, 4)),
        *[(each, (THREAD, 1, 2, 4, 3)) for each in (AARCH64, RISCV64, ARM, I386)],
        (S390X, (1, THREAD, 2, 3, 4)),
    ],
)
def test_clone_has_the_same_arguments_in_any_order(guest, arguments):
    assert call(guest, "clone", *arguments).args == {
        "flags": THREAD_TEXT,
        "stack": "0x1",
        "parent_tid": "0x2",
        "child_tid": "0x3",
        "tls": "0x4",
    }


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"\0\1/run/a\0junk", {"family": "AF_UNIX", "path": "/run/a"}),
        (b"\0\1\0bus\0", {"family": "AF_UNIX", "abstract": "bus\0"}),
        (b"\0\1", {"family": "AF_UNIX"}),
        (
            pack(">HHI15xBI", 10, 443, 0, 1, 2),
            {"family": "AF_INET6", "address": "::1", "port": 443, "scope_id": 2},
        ),
        (pack(">H2xII", 16, 7, 3), {"family": "AF_NETLINK", "pid": 7, "groups": "0x3"}),
        (b"\0\2ab", {"family": "AF_INET", "data": "ab"}),
        (b"\1\0ab", {"family": "256", "data": "ab"}),
    ],
)
def test_socket_address(raw, expected):
    assert call(S390X, "bind", 3, raw, len(raw)).args["addr"] == expected


def test_whatever_is_cut_says_so():
    args = call(X86_64, "execve", b"p" * 5000, b"a\0" + b"b" * 5000).args
    assert args["path"] == "p" * 4096 + "\\..."
    assert args["argv"] == ["a", "b" * 4094 + "\\...", "\\..."]
    fds = call(X86_64, "poll", bytes(80), 10).args["fds"]
    assert (len(fds), fds[-1]) == (9, "\\...")


def test_an_unknown_syscall_shows_its_registers():
    decoded = syscalls.decode(ARM, 999, [1, 2, 3, 4, 5, (1 << 64) - 1], -38, {})
    assert decoded.text() == "999(0x1, 0x2, 0x3, 0x4, 0x5, 0xffffffff) = -1 ENOSYS"
