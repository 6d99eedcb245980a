"""Puts into words where QEMU fell short of Linux, as plugins/user/repairs/shortfalls.c tells it."""

import re
import struct

from emutrace import syscalls
from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.c import ShortfallKind as Kind
from emutrace.base.text import from_guest
from emutrace.format.code import Code

NUMBER = struct.Struct("<Q")
MOST_KEPT = 20
SHARED_ROBUST = {"pthread_mutexattr_setrobust", "pthread_mutexattr_setpshared"}

# Programs try these and fall back on something older.
OPTIONAL = """rseq clone3 close_range faccessat2 fchmodat2 epoll_pwait2 futex_waitv
    membarrier riscv_hwprobe map_shadow_stack mseal cachestat listmount statmount"""
# Linux refuses these too.
RETIRED = """_sysctl afs_syscall bdflush break create_module epoll_ctl_old epoll_wait_old ftime
    get_kernel_syms getpmsg gtty idle lock lookup_dcookie mpx nfsservctl prof profil putpmsg
    query_module security stty tuxcall ulimit uselib vserver"""
# Those of which QEMU knows only some commands or flags, with the arguments that hold them.
COMMANDS = {
    "clone": ("flags",),
    "fcntl": ("cmd",),
    "fcntl64": ("cmd",),
    "futex": ("op",),
    "getsockopt": ("level", "name"),
    "ioctl": ("request",),
    "prctl": ("option",),
    "setsockopt": ("level", "name"),
    "socket": ("domain", "protocol"),
}


class Shortfalls:
    def __init__(self) -> None:
        self._refused: dict[str, None] = {}  # Calls that may or may not have mattered.
        self.faults: dict[str, None] = {}  # Sentences, each on a process's death.
        self.losses: dict[str, None] = {}

    def add(self, kind: int, payload: bytes, arch: Arch, program: str) -> None:
        known = Kind(kind)
        if known in (Kind.CRASH, Kind.STACK, Kind.INSTRUCTION):
            found, text = self.faults, _fault(known, payload, arch, program)
        elif known == Kind.CORE:
            found, text = self.losses, f"a core file of {program} holds QEMU, not the program"
        else:
            found, text = self._refused, _refusal(known, payload, arch)
        if text and len(found) < MOST_KEPT:
            found[text] = None

    def refused(self, code: Code) -> tuple[str, ...]:
        """Every thread asks for a robust list, but only mutexes between processes miss it."""
        found = [each for each in self._refused if each != "set_robust_list"]
        if found != [*self._refused] and SHARED_ROBUST.issubset(f.name for f in code.functions):
            found.append("robust mutexes between processes")
        return tuple(found)


def _refusal(kind: Kind, payload: bytes, arch: Arch) -> str | None:
    if kind == Kind.SIGNAL:
        return f"signal {NUMBER.unpack(payload)[0]}"
    if kind in (Kind.REPAIR, Kind.FEATURE):
        subject = from_guest(payload.rstrip(b"\0"))
        return "what emutrace needs to repair " * (kind == Kind.REPAIR) + subject
    if kind == Kind.ADDRESS:
        bits = NUMBER.unpack(payload)[0].bit_length()
        return f"{bits}-bit addresses (a sanitizer may need them)"
    call = c.SyscallEntry.unpack(payload)
    name = syscalls.names(arch).get(call.number)
    if name in COMMANDS:
        arguments = syscalls.decode(arch, call.number, call.arguments[:], None, {}).args
        return f"{name}({', '.join(str(arguments[each]) for each in COMMANDS[name])})"
    matters = kind == Kind.MISSING and name not in f"{OPTIONAL} {RETIRED}".split()
    return name if matters else None


def _fault(kind: Kind, payload: bytes, arch: Arch, program: str) -> str | None:
    remedy = f"try `emutrace fetch qemu --build --arch {arch.name}` and --qemu"
    if kind == Kind.CRASH:
        cause = from_guest(payload.rstrip(b"\0"))
        return f"QEMU itself crashed while it ran {program} ({cause}): {remedy}, or `emutrace vm`"
    if kind == Kind.STACK:
        size = NUMBER.unpack(payload)[0] >> 20
        return f"{program} outgrew the largest stack that QEMU can give it ({size:,} MB)"
    if re.match(arch.trap, payload, re.DOTALL):
        return None
    return (
        f"{program} died at an instruction that this QEMU's processor lacks: build it for an "
        f"older processor, or {remedy}"
    )
