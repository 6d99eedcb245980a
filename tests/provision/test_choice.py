"""A built QEMU runs the programs that need it, and no others."""

import pytest

from emutrace.arch import by_name
from emutrace.provision.program import find_program
from emutrace.provision.qemu.choice import qemu_for_program
from emutrace.provision.qemu.search import Qemu, built_qemu, fetched_qemu, find_qemu
from tests.support import images

CURRENT = "#!/bin/sh\necho qemu-{} version 11.1.0; echo emutrace plugin ready >&2"
OLD = Qemu(("qemu",), known_banner="qemu version 7.2.0")


@pytest.mark.parametrize(
    ("guest", "processor", "needs_it"),
    [
        ("aarch64", "armv8-a", False),
        ("aarch64", "armv8.8-a", True),
        ("riscv64", "rv64gc_zba_zbb", False),
        ("riscv64", "rv64gcv", True),
        ("riscv64", "rv64gc_zicboz", True),
    ],
)
def test_the_file_decides_unless_the_user_did(guest, processor, needs_it, build, script):
    arch = by_name(guest)
    program = find_program([str(build("process/copy.c", guest, "-O2", f"-march={processor}"))])
    assert qemu_for_program(program, OLD) == OLD
    built = script(built_qemu(arch), CURRENT.format(guest))
    assert qemu_for_program(program, OLD).path == (built if needs_it else OLD.path)
    chosen = find_qemu(arch, find_qemu(arch).path)
    assert qemu_for_program(program, chosen) == chosen


def test_a_sanitizer_that_must_be_moved_gets_the_fetched_one(build, script):
    current = Qemu(("qemu",), known_banner="qemu version 11.1.0")
    program = find_program([str(build("process/copy.c", "aarch64", "-fsanitize=thread"))])
    assert qemu_for_program(program, current) == current
    fetched = script(fetched_qemu(program.arch), CURRENT.format("aarch64").replace("11.1", "7.2"))
    assert qemu_for_program(program, current).path == fetched
    assert qemu_for_program(program._replace(needed=("libc.so.6",)), current) == current


def test_a_child_gets_its_own_qemu(build, new_qemu, cli):
    built = built_qemu(by_name("aarch64"))
    built.parent.mkdir(parents=True)
    built.symlink_to(new_qemu)
    child = build("process/copy.c", "aarch64", "-O2", "-static", "-march=armv8.8-a")
    assert cli("run", "-q", "--no-export", "env", child).stdout == "copied\n"

    parent = build("process/launch.c", "aarch64", "-O1", "-static", "-w", "-pthread")
    image = images.saved(images.tar(images.program("a", parent), images.program("b", child)))
    assert (
        cli("run", "-q", "--no-export", "--image", image, "/a", "fork", "/b").stdout == "copied\n"
    )
