"""Writes the files of a new format version. They hold no code but our own, so the bundle's kernel
is a made-up one. Add a baseline.json too."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

from emutrace import arch
from emutrace.analysis.recorded_run import Outcome
from emutrace.provision.guest_files import cpio
from emutrace.provision.qemu.search import Qemu
from emutrace.replay.bundle import write_bundle
from emutrace.replay.manifest import Expected
from emutrace.vm.hardware import Hardware
from emutrace.vm.run import Behaviour
from tests.released import QUESTIONS, ask, implied_by_bundles
from tests.support import PROGRAMS, cli
from tests.symbols.kernel.made_up import vmlinux

WORKSHOP = Path("/tmp/keepsake")  # The files name it.


def build(source, *flags):
    name = Path(shutil.copy(PROGRAMS / source, ".")).name
    options = ("-O1", "-g", "-nostdlib", "-static", "-mgeneral-regs-only", *flags)
    subprocess.run(["aarch64-linux-gnu-gcc", *options, name, "-o", Path(name).stem], check=True)


def keep_recordings(folder):
    build("process/keepsake.c")
    cli("run", "--no-export", "--mem", "--start-at", "begin", "-o", "program", "./keepsake")
    build("machine/bare.c", "-fno-pie", "-Wl,-Ttext=0x40100000,--build-id=none")
    board = "-M virt -cpu cortex-a57 -nodefaults -nic none -display none -icount shift=0"
    qemu = ("qemu-system-aarch64", *board.split(), "-semihosting", "-kernel", "bare")
    cli("qemu", "--no-export", "-o", "firmware", "--symbols", "bare", "--", *qemu)
    for name, questions in QUESTIONS.items():
        shutil.copy(name, folder)
        answers = (f"{json.dumps(each)}: {json.dumps(ask(name, each))}" for each in questions)
        (folder / name).with_suffix(".json").write_text("{\n" + ",\n".join(answers) + "\n}\n")


def keep_bundle(folder):
    def archive(path, content):
        return lambda file: cpio.write_archive(file, {path: cpio.regular_file(content)})

    archive("/emutrace/vary", b"at_end=stop\n")(last := io.BytesIO())
    guest = mock.Mock(
        command=("keepsake", "a word"),
        qemu=Qemu(("qemu-system-x86_64",), known_banner="QEMU emulator version 7.2.0"),
        hardware=Hardware(arch.by_name("x86_64"), 2, 256, 3, None, "quiet"),
        kernel_file=vmlinux(WORKSHOP, "-Wl,-n"),
        whole_initramfs=archive("/init", b"#!/bin/sh\n"),
        payload=archive("/bin/keepsake", Path("keepsake").read_bytes()),
        last_archive=last.getvalue(),
        image=None,
        vmlinux=None,
        variables=(),
        seed=17,
        tick_limit=9,
    )
    failure = Expected(Behaviour(Outcome(3), "digest", "out\n", "err\n", "console\n", 1234), "f00d")
    with (
        mock.patch("emutrace.replay.bundle.firmware_file", return_value=None),
        (folder / "failure.bundle").open("wb") as file,
    ):
        write_bundle(file, guest, 60, failure)
    (folder / "implied.json").write_text(json.dumps(implied_by_bundles(), indent=2) + "\n")


if __name__ == "__main__":
    (new := Path(__file__).resolve().with_name(f"version-{sys.argv[1]}")).mkdir()
    WORKSHOP.mkdir()
    try:
        os.chdir(WORKSHOP)
        keep_recordings(new)
        keep_bundle(new)
    finally:
        shutil.rmtree(WORKSHOP)
