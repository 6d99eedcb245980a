"""Tells what comes with the system and the toolchain from what a program's author wrote."""

import re

from emutrace.store.code import Module

LOADER = re.compile(r"ld(-[\w.-]+|64)?\.so")
RUNTIME_LIBRARY = re.compile(
    r"lib(c|m|mvec|dl|rt|pthread|util|resolv|nss_\w+|gcc_s|stdc\+\+|c\+\+(abi)?|unwind|atomic|gomp"
    r"|(a|ub|t|l)san|c\.musl-\w+)(-[\d.]+)?\.so"
)
SYSTEM_FOLDER = re.compile(r"^/(s?bin|lib\d*)/|/usr/(s?bin|lib\w*)/|/lib/\w+-linux-\w+/")
SYSTEM_SOURCE = re.compile(
    r"/usr/(include|lib\d*|share/go[^/]*|local/go|src/rustc[^/]*|\w+-linux-\w+)/|^/rustc/"
    r"|/(libgcc|sysdeps|include/c\+\+|lib/gcc[^/]*|lib/clang)/|/src/runtime/[^/]*\.(go|s)$|^$|<built-in>"
)


def is_runtime(module: Module) -> bool:
    """The loader, a library that compilers link in by themselves, or code with no file."""
    return not module.path or bool(LOADER.match(module.name) or RUNTIME_LIBRARY.match(module.name))
