"""The options that describe a VM's guest."""

import re
from collections.abc import Callable
from typing import Any

import click

from emutrace.cli.image_options import image_options
from emutrace.cli.options import in_order


def _megabytes(ctx: click.Context, param: click.Parameter, value: str | None) -> int | None:
    if value is None:
        return None
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(?:([mg])i?b?)?", value.strip().lower())
    if not found:
        raise click.BadParameter(f"{value!r} is not a size such as 512M or 2G.")
    return int(float(found[1]) * (1024 if found[2] == "g" else 1))


of_vm: Callable[[Any], Any] = in_order(
    click.option("--arch", metavar="A", help="x86_64, aarch64 or riscv64; by default PROGRAM's."),
    click.option("--kernel", metavar="FILE", help="Boot this image instead of Debian's."),
    click.option("--vmlinux", metavar="FILE", help="The kernel's ELF file, for names and lines."),
    click.option("--initrd", metavar="FILE", help="Unpack this initramfs in the guest too."),
    click.option("--append", default="", metavar="TEXT", help="Add to the kernel's command line."),
    click.option(
        "--module",
        "modules",
        multiple=True,
        metavar="MODULE",
        help="Load this kernel module: a name, or a .ko file.",
    ),
    click.option(
        "--copy",
        "copies",
        multiple=True,
        metavar="SRC[:DST]",
        help="Copy a file or folder into the guest; DST is relative to /work.",
    ),
    image_options,
    click.option(
        "--stdin",
        metavar="FILE",
        help="Give the program this input; - is all of ours, up to its end. "
        "[default: ours as it is read, unless that is a terminal]",
    ),
    click.option(
        "--smp", type=int, default=1, metavar="N", help="The number of vCPUs. [default: 1]"
    ),
    click.option(
        "--memory",
        callback=_megabytes,
        metavar="SIZE",
        help="The guest's memory, such as 2G. [default: 1G, or what its files need]",
    ),
    click.option("--cpu", metavar="MODEL", help="QEMU's model of the processor."),
    click.option("--sysroot", metavar="DIR", help="Where the program's loader and libraries are."),
    click.option("--qemu", metavar="PATH", help="The system emulator to run."),
)
