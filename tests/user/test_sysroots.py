"""A sysroot's links stay inside it, and a library that comes from the host is named."""

import shutil
import subprocess
from pathlib import Path

import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES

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


def test_the_loader_and_libraries_may_lie_behind_absolute_links(build, root):
    for link, place in (("lib64/ld-linux-x86-64.so.2", "/loader"), ("lib", "/libraries")):
        (root / link).rename(f"{root}{place}")
        (root / link).symlink_to(place)
    program = shutil.copy(build("fib.c", "x86_64"), root)
    recording = emutrace.run([program], export=False)
    assert (recording.outcome.exit_status, recording.outcome.losses) == (0, ())
    assert "loader" in {each.module for each in recording.profile()}


@pytest.mark.parametrize("guest", ["native", "new", *MAIN_ARCHES, *MORE_ARCHES])
def test_links_lead_where_they_would_in_a_root_of_its_own(build, request, tmp_path, guest):
    """Natively, the folder is filled in at its own path, so the same links stay inside it."""
    top = tmp_path / "files"
    place = top if guest == "native" else tmp_path / "root" / top.relative_to("/")
    (place / "real/deep").mkdir(parents=True)
    (place / "real/data").write_text("inside")
    (tmp_path / "hosts").write_text("outside")
    links = {
        "folder": top / "real/deep",
        "file": top / "real/data",
        "relative": "folder/../../file",
        "out": tmp_path / "hosts",
        "dangling": top / "absent",
        "loop": top / "loop",
    }
    for name, target in links.items():
        (place / name).symlink_to(target)
    arch = {"native": "x86_64", "new": "aarch64"}.get(guest, guest)
    program = shutil.copy(build("repairs/links.c", arch, "-static"), place / "real/deep/program")
    if guest == "native":
        subprocess.run([program, top], check=True)
        return
    (top / "real").mkdir(parents=True)
    for decoy in ("real/data", "dangling"):
        (top / decoy).write_text("the host's")
    qemu = request.getfixturevalue("new_qemu") if guest == "new" else None
    recording = emutrace.run([program, top], sysroot=tmp_path / "root", qemu=qemu, export=False)
    assert recording.outcome.exit_status == 0
