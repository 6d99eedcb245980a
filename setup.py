"""Builds two plain shared objects, bindings and the command. None uses Python's C API."""

import os
import runpy
import shlex
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Command, Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = [
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-O2",
    "-Wall",
    "-Wextra",
    "-Wshadow",
    "-fvisibility=hidden",
]
if os.environ.get("EMUTRACE_WERROR"):
    FLAGS.append("-Werror")
INCLUDED = ("plugins", "emutrace")
DESCRIBING = ["-O0", "-shared", "-fPIC", "-gdwarf-4", "-fno-eliminate-unused-debug-types"]


class BuildPlainLibraries(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return fullname.replace(".", os.sep) + ".so"

    def run(self) -> None:
        super().run()
        # A copy with flags of our own, since the user's may strip or rearrange its DWARF.
        described = Path(self.build_temp, "described.so")
        described.parent.mkdir(parents=True, exist_ok=True)
        includes = (f"-I{each}" for each in INCLUDED)
        run_compiler(*FLAGS, *DESCRIBING, *includes, *LIBRARY.sources, "-o", described)
        module = Path(self.get_ext_fullpath(LIBRARY.name)).parent / "base/c.py"
        write_bindings = runpy.run_path("scripts/write_bindings.py")["write_bindings"]
        write_bindings(described, LIBRARY.sources + LIBRARY.depends, module)


class BuildCommand(Command):
    """It takes the place of build_scripts, which would copy the source."""

    def initialize_options(self) -> None:
        self.build_dir = ""

    def finalize_options(self) -> None:
        self.build_dir = self.get_finalized_command("build").build_scripts

    def get_source_files(self) -> list[str]:
        return self.distribution.scripts

    def run(self) -> None:
        Path(self.build_dir).mkdir(parents=True, exist_ok=True)
        run_compiler(*FLAGS, *self.get_source_files(), "-o", Path(self.build_dir, "emutrace"))


def run_compiler(*arguments: str | Path) -> None:
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))
    subprocess.run([*compiler, *arguments], check=True)


def files(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path(folder).rglob(pattern))


def library(name: str, folder: str, *flags: str) -> Extension:
    return Extension(
        f"emutrace.{name}",
        sources=files(folder, "*.c"),
        depends=files("plugins", "*.h") + files("emutrace", "*.h"),
        include_dirs=[*INCLUDED],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-pthread"],
    )


LIBRARY = library("libemutrace", "emutrace")

setup(
    ext_modules=[
        # With a frame pointer, each block of a machine would take the slow path (qemu/qemu.h).
        library("tcg_trace", "plugins", "-fomit-frame-pointer"),
        LIBRARY,
    ],
    scripts=["launcher/emutrace.c"],
    cmdclass={"build_ext": BuildPlainLibraries, "build_scripts": BuildCommand},
)
