"""The tables against other headers than those they were made from, and against each other."""

import re
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from emutrace import arch, syscalls
from emutrace.base import c
from emutrace.syscalls.needs import for_all
from emutrace.syscalls.signatures import Catalog
from emutrace.syscalls.tables import constants
from tests.syscalls.guests import AARCH64, GUESTS, RISCV64, X86_64, call

every_guest = pytest.mark.parametrize("guest", GUESTS, ids=lambda guest: guest.name)

KERNEL_HEADERS = """asm/unistd.h linux/errno.h linux/fcntl.h linux/signal.h linux/mman.h linux/fs.h
    linux/sched.h linux/futex.h linux/prctl.h linux/wait.h linux/eventpoll.h linux/poll.h
    linux/termios.h linux/resource.h linux/fadvise.h asm/socket.h"""
LIBC_HEADERS = "fcntl.h unistd.h sys/socket.h sys/mount.h sys/stat.h netinet/in.h netinet/tcp.h"


def includes(headers):
    return "".join(f"#include <{header}>\n" for header in headers.split())


def run(command, source):
    done = subprocess.run([*command, "-xc", "-"], input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def clang(guest, source, *options):
    folders = [f"-isystem/usr/{guest.triplet}/include", f"-isystem/usr/include/{guest.triplet}"]
    command = ["clang", f"--target={guest.triplet}", "-w", "-nostdinc", *folders]
    prelude = "typedef __SIZE_TYPE__ size_t;\n"
    return run([*command, "-isystem/usr/include", *options], prelude + source)


def assertion(name, value):
    return f'_Static_assert((unsigned)({name}) == (unsigned){value}ULL, "{name}");\n'


@every_guest
def test_every_number_in_the_cross_headers_has_its_name(guest):
    header = includes("asm/unistd.h")
    defined = set(re.findall(r"#define __NR_([a-z_]\w+)", clang(guest, header, "-E", "-dM")))
    defined -= {"syscalls", "arch_specific_syscall"}
    listing = "".join(f"name_{name} __NR_{name}\n" for name in defined)
    expanded = clang(guest, header + listing, "-E", "-P")
    spellings = {}
    for name, terms in re.findall(r"name_(\w+) (.*)", expanded):
        number = sum(int(term, 0) for term in re.findall(r"\w+", terms))
        spellings.setdefault(number, set()).add(name)
    assert len(spellings) > 300
    assert {n: each for n, each in spellings.items() if syscalls.name(guest, n) not in each} == {}


@every_guest
def test_constants_agree_with_the_cross_headers(guest):
    headers = includes(KERNEL_HEADERS)
    defined = set(re.findall(r"#define (\w+)", clang(guest, headers, "-E", "-dM")))
    pairs = [pair for group in constants(guest).values() for pair in group.items()]
    checks = [assertion(name, value) for value, name in pairs if name in defined]
    assert len(checks) > 500
    clang(guest, headers + "".join(checks), "-fsyntax-only")


@pytest.mark.parametrize("guest", [X86_64, AARCH64, RISCV64], ids=lambda guest: guest.name)
def test_constants_that_the_kernel_does_not_export_agree_with_libc(guest):
    groups = ["ACCESS", "AF", "MSG", "SHUT", "SOCK", "SOCK_TYPE", "SOL", "SPLICE", "UMOUNT"]
    pairs = [pair for group in [*groups, "UTIME"] for pair in constants(guest)[group].items()]
    checks = "".join(assertion(name, value) for value, name in pairs)
    source = includes(f"{LIBC_HEADERS} netinet/udp.h") + checks
    run([f"{guest.triplet}-gcc", "-D_GNU_SOURCE", "-fsyntax-only"], source)


def laid_out(guest, folder, headers, declaration):
    """Give the bytes of a variable as the guest's compiler lays it out."""
    path = folder / "layout.o"
    clang(guest, includes(headers) + declaration + ";", "-c", "-o", str(path))
    with path.open("rb") as file:
        return ELFFile(file).get_section_by_name(".data").data()


@every_guest
def test_struct_layouts_agree_with_the_compiler(guest, tmp_path):
    def struct(headers, name, fields):
        section = '__attribute__((section(".data")))'
        return laid_out(guest, tmp_path, headers, f"{section} {name} it = {{{fields}}}")

    wide = {32: "64", 64: ""}[guest.bits]
    for suffix in {"", wide}:
        raw = struct("asm/stat.h", f"struct stat{suffix}", ".st_mode = 0100640, .st_size = 77")
        expected = {"mode": "S_IFREG|0640", "size": 77}
        assert call(guest, f"fstat{suffix}", 3, raw).args["stat"] == expected

        raw = struct("linux/fcntl.h", f"struct flock{suffix}", "F_WRLCK, 2, -5, 9")
        expected = {"type": "F_WRLCK", "whence": "SEEK_END", "start": -5, "length": 9}
        assert call(guest, f"fcntl{suffix}", 3, 13 if suffix else 6, raw).args["arg"] == expected

    raw = struct("linux/stat.h", "struct statx", ".stx_mode = 040755, .stx_size = 5")
    assert call(guest, "statx", 3, b"", 0, 0, raw).args["stat"] == {
        "mode": "S_IFDIR|0755",
        "size": 5,
    }

    raw = struct("linux/eventpoll.h", "struct epoll_event", "1, 0x1122334455")
    event = {"events": "EPOLLIN", "data": "0x1122334455"}
    assert call(guest, "epoll_pwait", 3, raw * 2, 9, result=2).args["events"] == [event, event]

    raw = struct("linux/signal.h", "stack_t", "(void *)16, SS_DISABLE, 99")
    expected = {"sp": "0x10", "flags": "SS_DISABLE", "size": 99}
    assert call(guest, "sigaltstack", raw).args["stack"] == expected

    fields = ".si_signo = SIGCHLD, .si_code = 1, ._sifields._sigchld = {7, 8, 9}"
    raw = struct("linux/signal.h", "siginfo_t", fields)
    expected = {"signal": "SIGCHLD", "code": 1, "pid": 7, "uid": 8, "status": 9}
    assert call(guest, "waitid", 0, 0, raw).args["info"] == expected

    fields = ".flags = CLONE_VM | CLONE_CLEAR_SIGHAND, .exit_signal = 17, .stack = 16, .tls = 32"
    raw = struct("linux/sched.h", "struct clone_args", fields)
    assert call(guest, "clone3", raw).args["args"] == {
        "flags": "CLONE_VM|CLONE_CLEAR_SIGHAND",
        "exit_signal": "SIGCHLD",
        "stack": "0x10",
        "stack_size": 0,
        "tls": "0x20",
    }


@every_guest
def test_captures_come_whole_from_the_cache_and_fit_the_plugin(guest):
    captures = syscalls.captures(guest)
    assert captures == syscalls.captures(guest) == dict(for_all(guest))
    for each in captures.values():
        assert len(each) <= 4
        for capture in each:
            assert 0 < capture.limit <= 4096
            assert capture.argument < 6 and capture.length_argument < 6
            assert capture.on_return or capture.size != c.CaptureSize.RESULT


@every_guest
def test_nearly_every_syscall_has_a_signature(guest):
    catalog, names = Catalog(guest), syscalls.names(guest).values()
    assert sum(bool(catalog.signatures(name)) for name in names) > 0.95 * len(names)


def test_every_architecture_has_tables():
    assert {each.name for each in arch.ALL} <= {each.name for each in GUESTS}


def test_an_unknown_syscall_goes_by_its_number():
    assert [syscalls.name(AARCH64, number) for number in (63, 9999)] == ["read", "9999"]


def test_starting_a_guest_does_not_load_the_decoder():
    syscalls.captures(arch.ALL[0])
    code = """
import sys
from emutrace import arch, syscalls
syscalls.captures(arch.ALL[0])
print(*sorted(name for name in sys.modules if name.startswith("emutrace.syscalls.")))
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert loaded.split() == ["emutrace.syscalls.capture", "emutrace.syscalls.tables"]
