"""Names that are the same for every build of one source."""

import re
from functools import lru_cache

from emutrace.analysis.names.function_names import DEEPEST_TEMPLATE

_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<[^<>]*>")
_SAME_SYSCALLS = {
    "open": "openat openat2 creat",
    "stat": "lstat fstat fstatat newfstatat statx",
    "access": "faccessat faccessat2",
    "clone": "clone3 fork vfork",
    "dup": "dup2 dup3",
    "pipe": "pipe2",
    "poll": "ppoll",
    "select": "pselect6 _newselect",
    "epoll_wait": "epoll_pwait epoll_pwait2",
    "epoll_create": "epoll_create1",
    "unlink": "unlinkat rmdir",
    "rename": "renameat renameat2",
    "chmod": "fchmodat fchmodat2",
    "chown": "fchownat lchown",
    "mmap": "mmap2",
    "lseek": "_llseek",
    "wait": "wait4 waitid waitpid",
    "nanosleep": "clock_nanosleep",
    "accept": "accept4",
    "send": "sendto",
    "recv": "recvfrom",
    "getrlimit": "ugetrlimit prlimit",
    "getpgid": "getpgrp",
    "sigreturn": "rt_sigreturn",
    "eventfd": "eventfd2",
    "signalfd": "signalfd4",
    "inotify_init": "inotify_init1",
    "utimensat": "utime utimes futimesat",
    "set_tls": "arch_prctl set_thread_area",
    **{name: f"{name}at" for name in ("mkdir", "mknod", "link", "symlink", "readlink", "execve")},
}
_SYSCALL_MEANINGS = {n: first for first, names in _SAME_SYSCALLS.items() for n in names.split()}


@lru_cache(1 << 16)
def generic_name(name: str) -> str:
    """Drop a template's arguments, in which a type such as size_t has a name for each ABI."""
    for _ in range(min(name.count("<"), DEEPEST_TEMPLATE)):
        name = _TEMPLATE_ARGUMENTS.sub("", name)
    return name


def is_part(name: str) -> bool:
    """The rest of a function whose first lines were split off, to be inlined, in version 1."""
    return ".part." in name


def syscall_meaning(name: str) -> str:
    plain = re.sub(r"(_time64|64|32)$", "", name) if not name.startswith("syscall") else name
    return _SYSCALL_MEANINGS.get(plain, plain)
