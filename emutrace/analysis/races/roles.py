"""Tells by names what a function does to locks, and how far its accesses are the program's."""

import re

import numpy as np
from numpy.typing import NDArray

from emutrace.analysis.names.runtime import LOADER, is_runtime
from emutrace.base.c import FunctionRole as Role
from emutrace.base.c import LockFlag as Lock
from emutrace.format.code import Code

TRY = "(try|timed|clock)"
LOCK_CALLS = {
    "(pthread_mutex|mtx)_lock": Lock.TAKES | Lock.IS_MUTEX,
    f"(pthread_mutex|mtx)_{TRY}lock": Lock.TAKES | Lock.IS_MUTEX | Lock.MAY_FAIL,
    "pthread_(rwlock_wr|spin_)lock": Lock.TAKES,
    f"pthread_(rwlock_{TRY}wr|spin_try)lock": Lock.TAKES | Lock.MAY_FAIL,
    "pthread_rwlock_rdlock": Lock.TAKES | Lock.SHARES,
    f"pthread_rwlock_{TRY}rdlock": Lock.TAKES | Lock.SHARES | Lock.MAY_FAIL,
    "(pthread_(mutex|rwlock|spin)|mtx)_unlock": Lock.RELEASES,
    f"(pthread_cond|cnd)_{TRY}?wait": Lock.RELEASES | Lock.TAKES | Lock.IS_MUTEX,
}

C_LIBRARY = re.compile(r"lib(c|pthread|c\.musl-\w+)(-[\d.]+)?\.so|ld-musl")
CPP_LIBRARY = re.compile(r"lib(stdc\+\+|c\+\+(abi)?|gcc_s)\.so")
# A static link puts the C library after all else, and begins it with these.
C_LIBRARY_STARTS = {"__libc_start_call_main", "__libc_start_main", "__init_libc"}
IN_C_LIBRARY = {
    r"(mem(p?cpy|move|set)|bzero)(_\w+)?": Role.COPIES,
    r"st[rp]n?(cpy|cat)(_\w+)?": Role.FILLS,
    r"(m|c|re|v|aligned_)alloc|reallocarray|c?free|(posix_)?memalign|malloc_\w+"
    r"|pthread_(create|exit)|thrd_(create|exit)": Role.RECYCLES,
    r"v?[fd]?w?printf(_chk)?|(f?puts|f?putc|putchar|fwrite|fflush|perror)(_unlocked)?"
    r"|tls_get_addr|std::.*ostream.*": Role.UNHEEDED,
    r"(pthread_(mutex|cond|rwlock|spin|barrier|once|\w*join)|sem|mtx|cnd|thrd_join)\w*"
    r"|call_once": Role.RUNTIME,
}
ANYWHERE = {
    r"aarch64_(cas|swp|ld)\w+|sync_\w+_\d+": Role.HELPS,
    r"runtime\.mem(move|clrNoHeapPointers)(\.abi0)?": Role.COPIES,
}
GO_RUNTIME = re.compile(r"(runtime|sync|internal)[./]|[^.]*(\.abi0)?$|setg_gcc")
DECORATION = re.compile(r"^_+(GI_+)?(libc_|IO_)?|(_?time)?64$|@.*")


def lock_calls(code: Code) -> NDArray[np.uint8]:
    """Give each function's c.LockFlag."""
    names = map(code.function_names, range(len(code.functions)))
    return np.array([_first_match(LOCK_CALLS, each) for each in names], np.uint8)


def is_lock_call(function: str) -> bool:
    return bool(_first_match(LOCK_CALLS, [function]))


def go_modules(code: Code) -> set[int]:
    return {each.module for each in code.functions if each.name == "runtime.schedinit"}


def has_named_library(code: Code) -> bool:
    """Whether the C library's or Go's own code can be told from the program's."""
    is_shared = any(C_LIBRARY.match(each.name) for each in code.modules)
    return bool(is_shared or _static_libraries(code) or go_modules(code))


def function_roles(code: Code) -> NDArray[np.uint8]:
    static, go = _static_libraries(code), go_modules(code)

    def role_of(function: int) -> int:
        number, entry, name = code.functions[function]
        module, names = code.modules[number], code.function_names(function)
        if role := _first_match(ANYWHERE, names):
            return role
        if number in go and GO_RUNTIME.match(name or "."):
            return Role.RUNTIME
        is_shared = C_LIBRARY.match(module.name) or CPP_LIBRARY.match(module.name)
        if is_shared or entry >= static.get(number, entry + 1):
            # All that a program can call there without a name are the variants of such as memcpy.
            is_variant = not name and C_LIBRARY.match(module.name)
            usual = Role.FILLS if is_variant else Role.LIBRARY
            return _first_match(IN_C_LIBRARY, names) or usual
        if LOADER.match(module.name):
            return Role.BINDS
        return Role.RUNTIME if module.path and is_runtime(module) else Role.PROGRAM

    return np.array([role_of(each) for each in range(len(code.functions))], np.uint8)


def _static_libraries(code: Code) -> dict[int, int]:
    """Give where the C library begins in each module that has one."""
    starts: dict[int, int] = {}
    for number, (module, entry, name) in enumerate(code.functions):
        if name and not C_LIBRARY_STARTS.isdisjoint(code.function_names(number)):
            starts[module] = min(entry, starts.get(module, entry))
    return starts


def _first_match(table: "dict[str, Lock] | dict[str, Role]", names: list[str]) -> int:
    names = [DECORATION.sub("", each) for each in names]
    found = (it for pattern, it in table.items() for name in names if re.fullmatch(pattern, name))
    return next(found, 0)
