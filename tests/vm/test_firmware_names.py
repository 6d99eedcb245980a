"""Whose code a machine runs, where no Linux tells."""

from pathlib import Path

import emutrace
from tests.support import calls, cli
from tests.symbols.oracles import run

BARE = ("-O1", "-nostdlib", "-static", "-fno-pie", "-Wl,-Ttext=0x40400000,--build-id=none")
QUIET = ("-display", "none", "-nic", "none")


def booted(image, symbols):
    """From a flat copy, so that nothing but the bytes ties the code to `symbols`."""
    run("aarch64-linux-gnu-objcopy", "-O", "binary", "-j", ".text", "-j", ".rodata", image, "flat")
    entry = run("aarch64-linux-gnu-nm", image).partition(" T _start")[0].split()[-1]
    loaders = ("loader,file=flat,addr=0x40400000", f"loader,addr=0x{entry},cpu-num=0")
    qemu = ("qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a57", *QUIET)
    devices = (word for each in loaders for word in ("-device", each))
    options = ("--no-export", "--timeout", "30", "--symbols", symbols)
    cli("qemu", *options, "--", *qemu, *devices, input="", check=True)
    return emutrace.open("trace.emutrace")


def test_copied_and_relocated_code_keeps_its_names(build):
    image = build("names/mover.c", "aarch64", *BARE)
    found = calls(booted(image, image))
    assert (found["work"], found["leaf"]) == (2, 21)
    assert not [name for name in found if "+0x" in name]


def test_a_similar_build_gives_no_names(build):
    image, other = (build("names/mover.c", "aarch64", *BARE, *n) for n in ((), ("-DSTEP=4",)))
    assert {each.module for each in booted(image, other).profile()} == {"[firmware]"}


def test_programs_with_the_same_code_keep_their_own_names(build, guests_are_fetched):
    first = build("names/neighbours.c", "aarch64", "-static")
    run("aarch64-linux-gnu-objcopy", "--redefine-sym=first=other", first, "twin")
    Path("neighbours").write_bytes(first.read_bytes())
    Path("neighbours").chmod(0o755)
    cli(
        "vm",
        "--no-export",
        "--arch",
        "aarch64",
        "--copy",
        "neighbours",
        "--copy",
        "twin",
        "sh",
        "-c",
        "./neighbours; ./twin; ./twin",
        check=True,
    )
    found = calls(emutrace.open("trace.emutrace"))
    assert (found["first"], found["other"]) == (37, 74)


def test_x86_code_is_read_in_the_mode_that_it_ran_in(build):
    image = build("names/modes.S", "i386", "-nostdlib", "-static", "-Wl,-Ttext=0x7c00")
    run("objcopy", "-O", "binary", "-j", ".text", image, "disk")
    devices = ("-device", "isa-debug-exit,iobase=0xf4", "-drive", "file=disk,format=raw")
    options = ("--no-export", "--timeout", "120", "--symbols", image)
    cli("qemu", *options, "--", "qemu-system-x86_64", *QUIET, *devices, input="")
    recording = emutrace.open("trace.emutrace")
    texts = {f.name: [code.text for code, _ in f.assembly] for f in recording.lines()}
    assert texts["_start"][:2] == ["cli", "xor dx, dx"]
    assert (texts["far"], texts["near"]) == (["inc bx", "retf"], ["inc ebx", "ret"])
    assert not [text for each in texts.values() for text in each if text.startswith(".byte")]
    callers = [[each.name for each in recording.callers(name)] for name in ("far", "near")]
    assert callers == [["_start"], ["wide"]]
