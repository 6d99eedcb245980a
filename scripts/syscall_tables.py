"""Make the generated tables in emutrace/syscalls/.

    dpkg -x linux-libc-dev_*_all.deb DIR
    python scripts/syscall_tables.py DIR/usr/include

numbers.tsv and constants.tsv come from the kernel's headers, with clang working out the values.
From Debian 13 on, that one package holds every architecture.
"""

import argparse
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from emutrace import arch, syscalls

OUTPUT = Path(syscalls.__file__).parent

GUESTS = {each.name: each.multiarch or each.triplet for each in arch.ALL}  # Folders of headers.

HEADERS = """
    linux/version.h asm/unistd.h linux/errno.h linux/fcntl.h linux/signal.h linux/mman.h linux/fs.h
    linux/sched.h linux/futex.h linux/prctl.h linux/wait.h linux/time.h linux/resource.h
    linux/stat.h linux/poll.h linux/eventpoll.h linux/eventfd.h linux/timerfd.h linux/signalfd.h
    linux/inotify.h linux/memfd.h linux/random.h linux/falloc.h linux/fadvise.h linux/xattr.h
    linux/close_range.h linux/membarrier.h linux/seccomp.h linux/ptrace.h linux/mempolicy.h
    linux/openat2.h linux/net.h linux/in.h linux/in6.h linux/tcp.h linux/netlink.h linux/sockios.h
    asm/socket.h linux/termios.h linux/ipc.h linux/shm.h linux/sem.h linux/msg.h linux/bpf.h
    asm/prctl.h
"""

# Part of the kernel's interface, but absent from the headers that it exports.
UNEXPORTED = """
enum { AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6 = 10, AF_KEY = 15, AF_NETLINK, AF_PACKET,
       AF_RDS = 21, AF_CAN = 29, AF_TIPC, AF_BLUETOOTH, AF_ALG = 38, AF_NFC, AF_VSOCK,
       AF_XDP = 44 };
enum { SOCK_STREAM = 1, SOCK_DGRAM, SOCK_RAW, SOCK_RDM, SOCK_SEQPACKET, SOCK_DCCP,
       SOCK_PACKET = 10, SOCK_NONBLOCK = O_NONBLOCK, SOCK_CLOEXEC = O_CLOEXEC };
enum { SOL_IP, SOL_TCP = 6, SOL_UDP = 17, SOL_IPV6 = 41, SOL_ICMPV6 = 58, SOL_RAW = 255,
       SOL_PACKET = 263, SOL_NETLINK = 270, SOL_ALG = 279, SOL_TLS = 282 };
enum { MSG_OOB = 1, MSG_PEEK = 2, MSG_DONTROUTE = 4, MSG_CTRUNC = 8, MSG_TRUNC = 0x20,
       MSG_DONTWAIT = 0x40, MSG_EOR = 0x80, MSG_WAITALL = 0x100, MSG_CONFIRM = 0x800,
       MSG_ERRQUEUE = 0x2000, MSG_NOSIGNAL = 0x4000, MSG_MORE = 0x8000, MSG_WAITFORONE = 0x10000,
       MSG_ZEROCOPY = 0x4000000, MSG_FASTOPEN = 0x20000000, MSG_CMSG_CLOEXEC = 0x40000000 };
enum { SHUT_RD, SHUT_WR, SHUT_RDWR };
enum { F_OK, X_OK, W_OK, R_OK = 4 };
enum { MNT_FORCE = 1, MNT_DETACH = 2, MNT_EXPIRE = 4, UMOUNT_NOFOLLOW = 8 };
enum { SPLICE_F_MOVE = 1, SPLICE_F_NONBLOCK = 2, SPLICE_F_MORE = 4, SPLICE_F_GIFT = 8 };
enum { UTIME_OMIT = (1 << 30) - 2, UTIME_NOW };
"""

SYSCALLS = r"__(ARM_)?NR_(?!syscalls$|arch_specific)[a-z_][a-z0-9_]*"

# The names in each group. Where two share a value, the one that the headers define first wins.
GROUPS = {
    "ACCESS": r"[FRWX]_OK",
    "ACCESS_AT": r"AT_(EACCESS|SYMLINK_NOFOLLOW|EMPTY_PATH)",
    "AF": r"AF_\w+",
    "ARCH_PRCTL": r"ARCH_([GS]ET|REQ|MAP|SHSTK(?!_SHSTK|_WRSS))_\w+",
    "AT": r"AT_(SYMLINK_\w+|REMOVEDIR|NO_AUTOMOUNT|EMPTY_PATH|RECURSIVE|STATX_\w+_SYNC)",
    "BPF": r"BPF_(MAP_(CREATE|\w+_ELEM|GET_\w+)|PROG_(LOAD|ATTACH|DETACH)|OBJ_(PIN|GET)|BTF_LOAD)",
    "CLOCK": r"CLOCK_(?!AUX_LAST)\w+",
    "CLONE": r"CLONE_(?!ARGS_)\w+",
    "CLOSE_RANGE": r"CLOSE_RANGE_\w+",
    "EFD": r"EFD_\w+",
    "EPOLL": r"EPOLL[A-Z]+",
    "EPOLL_CREATE": r"EPOLL_CLOEXEC",
    "EPOLL_CTL": r"EPOLL_CTL_\w+",
    "ERRNO": r"E(?!POLL|PIOC|CHO|XT[ABP])[A-Z0-9]+",
    "FADVISE": r"POSIX_FADV_\w+",
    "FALLOCATE": r"FALLOC_FL_(?!ALLOCATE_RANGE)\w+",
    "FCNTL": r"F_(DUPFD\w*|(OFD_)?[GS]ET\w+|NOTIFY|ADD_SEALS|CREATED_QUERY)",
    "FD": r"FD_CLOEXEC",
    "FILE_TYPE": r"S_IF(?!MT)\w+",
    "FLOCK": r"LOCK_(SH|EX|NB|UN)",
    "FUTEX": r"FUTEX_(PRIVATE_FLAG|CLOCK_REALTIME)",
    "FUTEX_OP": r"FUTEX_(WAIT|WAKE|FD|\w*REQUEUE|\w+_PI2?|WAKE_OP|WA\w+_BITSET)",
    "GRND": r"GRND_\w+",
    "IDTYPE": r"P_(ALL|PID|PGID|PIDFD)",
    "INOTIFY": r"IN_(?!CLASS|LOOPBACK|CLOEXEC|NONBLOCK|MULTICAST|BADCLASS|EXPERIM)[A-Z_]+",
    "INOTIFY_INIT": r"IN_(CLOEXEC|NONBLOCK)",
    "IOCTL": (
        r"TC([GS]ETS[WF]?2?|SBRKP?|XONC|FLSH)|FIO[A-Z]+|FICLONE(RANGE)?|FS_IOC_[GS]ETFLAGS"
        r"|TIOC([GS](PGRP|WINSZ|ETD|PTLCK)|N?EXCL|NXCL|SCTTY|NOTTY|OUTQ|STI|PKT|GSID|GPTN|GPTPEER)"
        r"|TIOCM(GET|SET|BIS|BIC)|BLK(GETSIZE(64)?|SSZGET|FLSBUF|DISCARD)|SIOC[GS]IF[A-Z]+"
    ),
    "IP": r"IP_(?!PMTUDISC|DEFAULT|MAX|MSFILTER_SIZE)[A-Z_]+",
    "IPC_CALL": r"SEM(OP|GET|CTL|TIMEDOP)|MSG(SND|RCV|GET|CTL)|SHM(AT|DT|GET|CTL)",
    "IPC_CTL": r"IPC_64",
    "IPC_GET": r"IPC_(CREAT|EXCL|NOWAIT)",
    "IPC_OP": r"IPC_(RMID|SET|STAT|INFO)",
    "IPPROTO": r"IPPROTO_(IP|ICMP|IGMP|TCP|UDP|IPV6|ICMPV6|SCTP|UDPLITE|RAW|MPTCP)",
    "IPV6": r"IPV6_(V6ONLY|\w+CAST_(HOPS|IF|LOOP)|\w+_MEMBERSHIP|RECV\w+|PKTINFO|TCLASS|MTU\w*)",
    "ITIMER": r"ITIMER_\w+",
    "LOCK_TYPE": r"F_(RD|WR|UN)LCK",
    "MADVISE": r"MADV_\w+",
    "MAP": r"MAP_(?!SHARED|PRIVATE|DROPPABLE|TYPE|FILE|HUGE_|UNINITIALIZED)\w+",
    "MAP_TYPE": r"MAP_(SHARED|PRIVATE|SHARED_VALIDATE|DROPPABLE)",
    "MEMBARRIER": r"MEMBARRIER_CMD_(?!FLAG)\w+",
    "MFD": r"MFD_(?!HUGE_)\w+",
    "MLOCKALL": r"MCL_\w+",
    "MOUNT": r"MS_(?!A?SYNC$|INVALIDATE|MGC_|RMT_|VERBOSE)\w+",
    "MPOL": r"MPOL_(DEFAULT|PREFERRED\w*|BIND|\w*INTERLEAVE|LOCAL)",
    "MREMAP": r"MREMAP_\w+",
    "MSG": r"MSG_(?!STAT|INFO|NOERROR|EXCEPT|COPY)\w+",
    "MSYNC": r"MS_(A?SYNC|INVALIDATE)",
    "NETLINK": r"NETLINK_(ROUTE|USERSOCK|SOCK_DIAG|XFRM|AUDIT|NETFILTER|KOBJECT_UEVENT|GENERIC)",
    "OPEN": r"O_(?!ACCMODE|RDONLY|WRONLY|RDWR|NDELAY)\w+|FASYNC",
    "OPEN_MODE": r"O_(RDONLY|WRONLY|RDWR)",
    "POLL": r"POLL(?!FREE)[A-Z]+",
    "PRCTL": (
        r"PR_([GS]ET_(?!MM_|VMA_|PTRACER_|SYSCALL_USER_DISPATCH_)\w+|CAPBSET_\w+|CAP_AMBIENT"
        r"|MCE_KILL|S[VM]E_[GS]ET_VL|PAC_\w+_KEYS|RISCV_V_[GS]ET_CONTROL|SCHED_CORE)"
    ),
    "PRIO": r"PRIO_(PROCESS|PGRP|USER)",
    "PROT": r"PROT_\w+",
    "PTRACE": (
        r"PTRACE_(TRACEME|(PEEK|POKE)(TEXT|DATA|USR)|CONT|KILL|SINGLESTEP|(AT|DE)TACH|SYSCALL|SEIZE"
        r"|[GS]ET(REGS|FPREGS|REGSET|SIGINFO|SIGMASK|OPTIONS|EVENTMSG)|INTERRUPT|LISTEN)"
    ),
    "RENAME": r"RENAME_\w+",
    "RESOLVE": r"RESOLVE_\w+",
    "RLIMIT": r"RLIMIT_\w+",
    "RUSAGE": r"RUSAGE_(SELF|CHILDREN|THREAD)",
    "RWF": r"RWF_(?!SUPPORTED|WRITE_LIFE)\w+",
    "SA": r"SA_(?!NOMASK|ONESHOT|THIRTYTWO)\w+",
    "SCHED": r"SCHED_(NORMAL|FIFO|RR|BATCH|IDLE|DEADLINE|EXT)",
    "SEAL": r"F_SEAL_\w+",
    "SECCOMP": r"SECCOMP_[GS]ET_\w+",
    "SEEK": r"SEEK_(?!MAX)\w+",
    "SEM_OP": r"IPC_(RMID|SET|STAT|INFO)|GET(PID|VAL|ALL|NCNT|ZCNT)|SET(VAL|ALL)",
    "SFD": r"SFD_\w+",
    "SHMAT": r"SHM_(RDONLY|RND|REMAP|EXEC)",
    "SHUT": r"SHUT_\w+",
    "SIGMASK": r"SIG_(BLOCK|UNBLOCK|SETMASK)",
    "SIGNAL": r"SIG(?!STKSZ|RTMAX|UNUSED|SWI)[A-Z0-9]+",
    "SO": r"SO_(?!(RCV|SND)TIMEO$|TIMESTAMP(NS|ING)?$)\w+",
    "SOCK": r"SOCK_(NONBLOCK|CLOEXEC)",
    "SOCKETCALL": r"SYS_(?!SECCOMP|USER_DISPATCH)[A-Z0-9]+",
    "SOCK_TYPE": r"SOCK_(STREAM|DGRAM|RAW|RDM|SEQPACKET|DCCP|PACKET)",
    "SOL": r"SOL_\w+",
    "SPLICE": r"SPLICE_F_\w+",
    "SS": r"SS_(ONSTACK|DISABLE|AUTODISARM)",
    "STATX": r"STATX_(?!ATTR_|_|ALL)\w+",
    "SYNC_RANGE": r"SYNC_FILE_RANGE_(?!WRITE_AND)\w+",
    "TCP": (
        r"TCP_(NODELAY|MAXSEG|CORK|KEEP\w+|SYNCNT|LINGER2|DEFER_ACCEPT|WINDOW_CLAMP|INFO|QUICKACK"
        r"|CONGESTION|MD5SIG|USER_TIMEOUT|FASTOPEN\w*|NOTSENT_LOWAT|ULP|ZEROCOPY_RECEIVE|INQ)"
    ),
    "TFD": r"TFD_(CLOEXEC|NONBLOCK)",
    "TFD_TIMER": r"TFD_TIMER_\w+",
    "TIMER": r"TIMER_ABSTIME",
    "UMOUNT": r"MNT_(FORCE|DETACH|EXPIRE)|UMOUNT_NOFOLLOW",
    "UTIME": r"UTIME_\w+",
    "WAIT": r"W(NOHANG|UNTRACED|EXITED|CONTINUED|NOWAIT)|__W(NOTHREAD|ALL|CLONE)",
    "XATTR": r"XATTR_(CREATE|REPLACE)",
}

Values = dict[str, int]


def clang(source: str, headers: Path, triplet: str, *options: str) -> str:
    search = ["-nostdinc", "-I", str(headers / triplet), "-I", str(headers)]
    command = ["clang", f"--target={triplet}", "-w", *search, *options, "-o", "-", "-xc", "-"]
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def evaluate(headers: Path, triplet: str) -> Values:
    """Find the value of every wanted macro and enumerator, in the order of their definitions."""
    source = "typedef __SIZE_TYPE__ size_t;\n"
    for header in HEADERS.split():
        source += f"#if __has_include(<{header}>)\n#include <{header}>\n#endif\n"
    source += UNEXPORTED
    words: list[str] = []
    for line in clang(source, headers, triplet, "-E", "-dD", "-P").splitlines():
        words += re.findall(r"^#define (\w+) \S" if line.startswith("#") else r"\w+", line)
    wanted = re.compile("|".join([SYSCALLS, r"LINUX_VERSION_\w+", *GROUPS.values()]))
    names = [word for word in dict.fromkeys(words) if wanted.fullmatch(word)]
    source += "".join(f"long long value_{name} = {name};\n" for name in names)
    compiled = clang(source, headers, triplet, "-S", "-emit-llvm")
    found = dict(re.findall(r"@value_(\w+) = .*? i64 (-?\d+)", compiled))
    return {name: int(found[name]) for name in names}


def rows(pattern: str, columns: Iterable[Values]) -> dict[str, list[str]]:
    """Give each matching name's value per architecture, or "-" where it has none."""
    table: dict[str, list[str]] = {}
    for index, values in enumerate(columns):
        first_names: dict[int, str] = {}
        for name in filter(re.compile(pattern).fullmatch, values):
            # Negative constants are C ints, which reach the decoder as their low 32 bits.
            first_names.setdefault(values[name] + (1 << 32 if values[name] < 0 else 0), name)
        for value, name in first_names.items():
            table.setdefault(name, ["-"] * len(GUESTS))[index] = str(value)
    return table


def write(table: str, comment: str, body: Iterable[list[str]]) -> None:
    lines = [f"# Made by scripts/syscall_tables.py {comment}", *map("\t".join, body)]
    (OUTPUT / f"{table}.tsv").write_text("\n".join(lines) + "\n")


def write_kernel_tables(headers: Path) -> None:
    columns = [evaluate(headers, triplet) for triplet in GUESTS.values()]
    version = "{LINUX_VERSION_MAJOR}.{LINUX_VERSION_PATCHLEVEL}".format_map(columns[0])
    source = f"from the headers of Linux {version}."
    numbers = [[name.partition("NR_")[2], *row] for name, row in rows(SYSCALLS, columns).items()]
    write("numbers", source, [["name", *GUESTS], *sorted(numbers)])
    constants = [
        [group, name, *(row[:1] if len(set(row)) == 1 else row)]  # One value stands for all.
        for group, pattern in GROUPS.items()
        for name, row in rows(pattern, columns).items()
    ]
    write("constants", source, [["group", "name", *GUESTS], *constants])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("headers", type=Path, help="holds linux/ and TRIPLET/asm/")
    headers = parser.parse_args().headers
    for triplet in GUESTS.values():
        if not (headers / triplet / "asm").is_dir():
            parser.error(f"{headers} has no {triplet}/asm")
    write_kernel_tables(headers)


if __name__ == "__main__":
    main()
