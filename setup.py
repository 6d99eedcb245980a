"""Builds the two plain shared objects. Neither uses Python's C API."""

import os
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wshadow", "-fvisibility=hidden"]
if os.environ.get("EMUTRACE_WERROR"):
    FLAGS.append("-Werror")


class BuildPlainLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"


def files(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob(pattern))


def library(name: str, folder: str, *flags: str) -> Extension:
    return Extension(
        f"emutrace.{name}",
        sources=files(folder, "*.c"),
        depends=files("plugins", "*.h") + files("emutrace", "*.h"),
        include_dirs=["plugins", "emutrace"],
        define_macros=[("_GNU_SOURCE", None)],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-pthread"],
    )


setup(
    ext_modules=[
        # The plugin reads a host register that a frame pointer would overwrite (registers.h).
        library("tcg_trace", "plugins", "-fomit-frame-pointer"),
        library("libemutrace", "emutrace"),
    ],
    cmdclass={"build_ext": BuildPlainLibraries},
)
