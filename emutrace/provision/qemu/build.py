"""Building a current user-mode QEMU into the user's cache, without root."""

import os
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base import cache
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.provision import trees
from emutrace.provision.debian import Unpacker
from emutrace.provision.fetch import to_stderr
from emutrace.provision.qemu.build_tools import provide_tools
from emutrace.provision.qemu.search import NoUsableQemu, built_qemu, probe
from emutrace.provision.qemu.source import RELEASE, get_source
from emutrace.provision.tools import ToolFailed, run_tool

OPTIONS = (
    "--without-default-features",
    "--enable-plugins",
    "--disable-containers",
    "--disable-debug-info",
    "--disable-docs",
    "--disable-download",
    "--disable-install-blobs",
    "--disable-werror",
    "--gdb=",
    "--extra-ldflags=-Wl,-rpath,$ORIGIN/../lib",
)
# None of these is part of the emulator. Debian's archive lacks the firmware that the first two
# list. The third would have pip make an environment for meson, which ours already has.
REPLACED = {
    "pc-bios/meson.build": "",
    "tests/meson.build": "",
    "python/scripts/mkvenv.py": "import os, sys\n"
    "if sys.argv[1] == 'create':\n"
    "    print(os.path.abspath('pyvenv/bin/python3'))\n",
}
# What configure expects of that environment, as arguments for our Python.
ENVIRONMENT = {"python3": "", "meson": "-m mesonbuild.mesonmain"}


def build_qemu(
    architectures: Sequence[Arch], source: Path | None = None, remark: Remark = to_stderr
) -> None:
    """Build the emulators that the cache lacks, or from `source` all of these. Others stay."""

    def wanted() -> list[Arch]:
        return [a for a in dict.fromkeys(architectures) if source or not built_qemu(a).exists()]

    def fill(draft: Path, scratch: Path, lock: int) -> None:
        for part in ("bin", "lib"):
            (draft / part).mkdir()
        with _plainly_named(scratch) as folder:
            unpacker = Unpacker(folder, remark, lock)
            build = _Build(unpacker, provide_tools(unpacker, draft / "lib"))
            build.unpack(source or get_source(unpacker))
            for emulator in build.make([arch.qemu for arch in wanted()]):
                _check(Path(shutil.move(emulator, draft / "bin")))
        for earlier in tree.glob("*/*"):
            kept = draft / earlier.relative_to(tree)
            if not os.path.lexists(kept):
                os.link(earlier, kept, follow_symlinks=False)

    tree = trees.built_qemu_tree()
    cache.make_tree(
        tree, lambda: not wanted(), fill, lambda: remark(f"waiting for another build of {tree}")
    )


@contextmanager
def _plainly_named(scratch: Path) -> Iterator[Path]:
    """QEMU can't be built under a path that the shell or make would split."""
    if re.fullmatch(r"[\w/.+-]*", str(scratch)):
        yield scratch
    else:
        with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
            yield Path(folder)


def _check(emulator: Path) -> None:
    try:
        probe(emulator)
    except NoUsableQemu as refusal:
        reason = refusal.reason.replace(str(emulator), f"the new {emulator.name}")
        raise EmutraceError(f"{reason}: build {RELEASE}") from None


class _Build:
    def __init__(self, unpacker: Unpacker, variables: Mapping[str, str]) -> None:
        self._lock, self._remark, self._variables = unpacker.lock, unpacker.remark, variables
        self._source, self._output = unpacker.scratch / "source", unpacker.scratch / "output"
        self._tenths = 0

    def unpack(self, archive: Path) -> None:
        self._remark(f"unpacking {archive.name}")
        self._source.mkdir()
        self._output.mkdir()
        # The sources of firmware are most of a release.
        options = ["--strip-components=1", "--no-same-owner", "--exclude=*/roms/*"]
        advice = f"give an archive such as {RELEASE}"
        command = ["tar", "-xf", str(archive.absolute()), "-C", str(self._source), *options]
        self._run(command, f"unpacking {archive}", f"check the free space, and {advice}")
        if not all((self._source / name).is_file() for name in ("configure", *REPLACED)):
            raise EmutraceError(f"{archive} is not the source of a current QEMU: {advice}")
        for name, text in REPLACED.items():
            (self._source / name).unlink()  # It may be a link.
            (self._source / name).write_text(text)

    def make(self, targets: Sequence[str]) -> list[Path]:
        names = [f"qemu-{target}" for target in targets]
        self._remark(f"configuring {' and '.join(names)}; the build will take some minutes")
        tools = self._output / "pyvenv/bin"
        tools.mkdir(parents=True)
        for name, arguments in ENVIRONMENT.items():
            python = shlex.quote(sys.executable)
            (tools / name).write_text(f'#!/bin/sh\nexec {python} {arguments} "$@"\n')
            (tools / name).chmod(0o755)
        configure = [
            *("sh", str(self._source / "configure"), *OPTIONS),
            f"--python={tools / 'python3'}",
            f"--target-list={','.join(f'{target}-linux-user' for target in targets)}",
        ]
        self._run(configure, "configuring QEMU", "install what it names, or set CC")
        advice = "check the free space and memory, or name another compiler in CC"
        self._run(["ninja", *names], "compiling QEMU", advice)
        emulators = [self._output / name for name in names]
        # Meson has them look for libraries in our folder, which someone else could make again.
        folder = os.fsencode(self._output.parent)
        for each in emulators:
            each.write_bytes(
                each.read_bytes().replace(folder, b"/dev/null".ljust(len(folder), b"/"))
            )
        return emulators

    def _run(self, command: Sequence[str], step: str, advice: str) -> None:
        variables = {**self._variables, "NINJA_STATUS": "[%f/%t] "}
        try:
            run_tool(command, self._lock, self._watch, variables, self._output)
        except ToolFailed as failure:
            raise EmutraceError(f"{step} failed ({failure}): {advice}") from None

    def _watch(self, line: str) -> None:
        if step := re.match(r"\[(\d+)/([1-9]\d*)\] ", line):
            tenths = 10 * int(step[1]) // int(step[2])
            if tenths > self._tenths:
                self._remark(f"compiling: {tenths}0%")
            self._tenths = tenths
