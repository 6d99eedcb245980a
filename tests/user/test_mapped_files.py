"""Code has the names of the file whose bytes ran, whatever happens to that file."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace.symbols.elf import Elf
from emutrace.user.naming import held_files
from tests.support import EMUTRACE, MAIN_ARCHES, MORE_ARCHES, calls

GUESTS = (*MAIN_ARCHES, *MORE_ARCHES)
WAYS = ("renamed", "unlinked", "unlinked-before", "memfd", "tmpfile", "odd", "undumpable")
WAYS += ("rewritten", "truncated")


def libraries(build, guest="x86_64", *flags):
    return [
        build("origins/library.c", guest, "-shared", "-fPIC", f"-DNAME={name}", *flags)
        for name in ("first", "second")
    ]


def rows(recording, *names):
    return sorted((f.name, f.module, f.calls) for f in recording.profile() if f.name in names)


@pytest.mark.parametrize(
    "guest, flags", [*((each, ()) for each in GUESTS), ("x86_64", ["-DLARGE"])]
)
def test_however_a_library_is_loaded(build, guest, flags):
    command = [build("origins/loader.c", guest), *libraries(build, guest, *flags), *WAYS]
    recording = emutrace.run(command, export=False)
    assert (recording.outcome.exit_status, recording.outcome.losses) == (0, ())
    plain = ("renamed", "unlinked", "undumpable", "rewritten", "truncated")
    found = {module: count for _, module, count in rows(recording, "first")}
    assert {f"{way}.so" for way in plain} < found.keys()
    assert (sum(found.values()), rows(recording, "second")) == (len(WAYS), [])
    modules = recording.reader.code.modules
    with_lines = {modules[each].name for each in recording.reader.sources}
    assert found.keys() <= with_lines


@pytest.mark.parametrize("flags", [(), ["-DLARGE"]])
def test_in_another_root_and_without_privileges(build, flags):
    command = [build("origins/loader.c"), *libraries(build, "x86_64", *flags)]
    for user, way in (("0", "chroot"), ("1234", "undumpable")):
        run = [*EMUTRACE, "run", "-q", "--no-export", *command, way]
        subprocess.run(["unshare", f"--map-user={user}", *run], check=True)
        assert rows(emutrace.Recording("trace.emutrace"), "first") == [("first", f"{way}.so", 1)]


def test_a_program_that_is_rebuilt_in_place(build):
    programs = [build("fib.c", "x86_64", "-static", f"-Dfib={name}") for name in ("old", "new")]
    script = 'for each in "$0" "$1" "$0"; do cat "$each" >p; chmod +x p; ./p 1; done; rm p'
    recording = emutrace.run(["sh", "-c", script, *programs], export=False)
    assert rows(recording, "old", "new") == [("new", "p", 1), ("old", "p", 2)]


def test_a_large_file_that_a_stranger_overwrites(build):
    shutil.copy(libraries(build, "x86_64", "-DLARGE")[0], "0.so")
    os.utime("0.so", (0, 0))

    def overwrite(batch):
        if batch.functions.named("first"):
            Path("0.so").write_bytes(b"")

    recording = emutrace.run([build("origins/many.c"), "1", "0"], export=False, on_batch=overwrite)
    assert ["0.so was overwritten" in each for each in recording.outcome.losses] == [True]


@pytest.mark.parametrize("guest", GUESTS)
def test_copied_and_changed_code(build, guest):
    elf = Elf.open(build("origins/foreign.c", guest, "-O1", "-shared", "-fPIC"))
    image = emutrace.symbols.Image(elf, Path("foreign"), [])
    section = elf.section(b"templates")
    starts = range(section.address, section.address + section.size, 256)
    code = {image.function_at(at)[0].name: elf.loaded(at, 256) for at in starts}
    Path("patched").write_bytes(code["adds"]), Path("foreign").write_bytes(code["foreign"])
    image.close()

    own = ("function", "mremap", "page", "in-place", "moved-back", "patched")
    others = ("archive", "overwritten", "foreign", "unmapped")
    program = build("origins/copies.c", guest, "-O1")
    recording = emutrace.run([program, *own, *others], export=False)
    assert recording.outcome.exit_status == 0
    assert rows(recording, "adds", "multiplies", "shifts") == [
        ("adds", "archive@0x1000", 64),
        ("adds", "copies", 63),
        ("shifts", "copies", 128),
    ]
    unnamed = [each.calls for each in recording.profile() if each.module == "[anonymous]"]
    assert unnamed == [256 + 512]


def test_text_relocations(build):
    shutil.copy(libraries(build, "i386", "-fno-PIC", "-Wl,-z,notext")[0], "0.so")
    recording = emutrace.run([build("origins/many.c", "i386"), "1", "0"], export=False)
    assert rows(recording, "enter", "first") == [("enter", "0.so", 1), ("first", "0.so", 1)]


def test_more_libraries_than_descriptors(build):
    small, large = libraries(build)[0], libraries(build, "x86_64", "-DLARGE")[0]
    subprocess.run(["objcopy", "--only-keep-debug", small, "names.debug"], check=True)
    subprocess.run(["objcopy", "-S", "--add-gnu-debuglink=names.debug", small, "s.so"], check=True)
    for number in range(140):
        os.utime(shutil.copy(large if number % 2 else "s.so", f"{number}.so"), (0, 0))
    command = [*EMUTRACE, "run", "-q", "--no-export", build("origins/many.c"), "140", "0"]
    limited = ["bash", "-c", 'exec 99>&1; ulimit -n 64; exec "$@"', "sh", *command]
    assert subprocess.run(limited, check=True, stdout=subprocess.PIPE).stdout == b"64 64\n"
    recording = emutrace.Recording("trace.emutrace")
    assert rows(recording, "first") == sorted(("first", f"{n}.so", 1) for n in range(140))
    assert len(recording.reader.sources) > 140


def test_a_file_that_we_let_go_of_is_the_same_module_again(build, monkeypatch):
    monkeypatch.setattr(held_files, "LEAST_WEIGHT_TO_TIDY", 0)
    shutil.copy(libraries(build)[0], "0.so")
    recording = emutrace.run([build("origins/many.c"), "1", "1500", "0"], export=False)
    assert rows(recording, "first") == [("first", "0.so", 2)]


@pytest.mark.parametrize("size", [16384, 65536])
@pytest.mark.unreplayed
def test_large_host_pages(build, monkeypatch, size):
    monkeypatch.setenv("EMUTRACE_QEMU_PAGESIZE", str(size))
    assert calls(emutrace.run([build("fib.c"), "3"], export=False))["fib"] == 5


def test_the_vdso_has_names(build, new_qemu):
    program = build("origins/jit.c", "aarch64", "-O1")
    command = [program, "dump", "dump"]
    recording = emutrace.run(command, export=False, qemu=new_qemu)
    assert [each[1:] for each in rows(recording, "__kernel_clock_gettime")] == [
        ("linux-vdso.so.1", 6)
    ]
