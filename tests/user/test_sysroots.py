"""What a program takes from the host in spite of its sysroot is said."""

import shutil
from pathlib import Path

import pytest

import emutrace

LIBRARIES = Path("/lib/x86_64-linux-gnu")


@pytest.fixture
def root(tmp_path):
    for path in (Path("/lib64/ld-linux-x86-64.so.2"), LIBRARIES / "libc.so.6"):
        copy = tmp_path / "root" / path.relative_to("/")
        copy.parent.mkdir(parents=True)
        shutil.copy(path, copy)
    return tmp_path / "root"


def outcome_in(root, *command):
    return emutrace.run(command, sysroot=root, export=False).outcome


def test_a_library_from_the_host_is_named(build, root):
    program = build("fib.c", "x86_64", "-Wl,--no-as-needed", "-lm")
    (loss,) = outcome_in(root, program).losses
    assert loss.startswith("libm.so.6 came from the host")
    shutil.copy(LIBRARIES / "libm.so.6", root / LIBRARIES.relative_to("/"))
    assert outcome_in(root, program).losses == ()


def test_a_root_without_a_loader_only_adds_to_the_host(build, root):
    shutil.rmtree(root / "lib64")
    assert outcome_in(root, build("fib.c", "x86_64", "-Wl,--no-as-needed", "-lm")).losses == ()


@pytest.mark.parametrize("command", ["cat", "env"])
def test_an_absolute_link_is_named(root, command):
    (root / "link").symlink_to("/elsewhere")
    (refusal,) = outcome_in(root, command, "/link").refused_by_qemu
    assert "the sysroot's absolute links" in refusal
    assert outcome_in(root, command, "/missing").refused_by_qemu == ()
