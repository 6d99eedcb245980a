import shutil
import subprocess
from pathlib import Path

import pytest

from emutrace.arch import ALL, by_name
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.provision.program import find_program
from emutrace.provision.sysroot import default_sysroot, find_sysroot

HOST_ARCH = find_program(["true"]).arch
FOREIGN = next(arch for arch in map(by_name, ("aarch64", "riscv64")) if arch is not HOST_ARCH)
TOOLCHAIN = Path("/usr", FOREIGN.triplet)


@pytest.fixture
def program(compile_c):
    return find_program([str(compile_c(FOREIGN, "hello"))])


@pytest.fixture
def make_root(program, tmp_path):
    def make(name, *libraries):
        root = tmp_path / name
        (root / "lib").mkdir(parents=True)
        for library in (Path(program.loader).name, "libc.so.6", *libraries):
            shutil.copy(TOOLCHAIN / "lib" / library, root / "lib")
        return root

    return make


@pytest.mark.parametrize("arch", ALL, ids=lambda arch: arch.name)
def test_a_dynamic_program_runs_with_what_is_found(arch, compile_c):
    path = compile_c(arch, "hello")
    root = find_sysroot(find_program([str(path)]))
    option = ["-L", root] if root else []
    assert subprocess.check_output([f"qemu-{arch.qemu}", *option, path]) == b"hello\n"
    assert default_sysroot(arch) == root


def test_static_and_host_programs_need_none(compile_c):
    assert find_sysroot(find_program([str(compile_c(FOREIGN, "static", "-static"))])) is None
    assert find_sysroot(find_program(["true"])) is None


def test_the_order_of_preference(program, make_root, monkeypatch):
    assert find_sysroot(program) == TOOLCHAIN
    fetched = make_root(f"cache/sysroot-{FOREIGN.name}")
    assert find_sysroot(program) == default_sysroot(FOREIGN) == fetched
    tree = make_root("tree")
    (tree / "usr/bin").mkdir(parents=True)
    inside = find_program([shutil.copy(program.path, tree / "usr/bin")])
    assert find_sysroot(inside) == tree
    prefix = make_root("prefix")
    monkeypatch.setenv("QEMU_LD_PREFIX", "prefix")
    assert find_sysroot(inside) == default_sysroot(FOREIGN) == prefix
    chosen = make_root("chosen")
    assert find_sysroot(inside, Path("chosen")) == chosen


def test_a_prefix_for_another_architecture_is_passed_over(program, monkeypatch):
    monkeypatch.setenv("QEMU_LD_PREFIX", "/usr/share")
    assert find_sysroot(program) == TOOLCHAIN


def test_the_root_that_has_the_libraries_wins(compile_c, make_root):
    path = compile_c(FOREIGN, "maths", "-Wl,--no-as-needed", "-lm")
    fetched = make_root(f"cache/sysroot-{FOREIGN.name}")
    assert find_sysroot(find_program([str(path)])) == TOOLCHAIN
    shutil.copy(TOOLCHAIN / "lib/libm.so.6", fetched / "lib")
    assert find_sysroot(find_program([str(path)])) == fetched


def test_a_missing_loader_names_both_remedies(compile_c):
    path = compile_c(FOREIGN, "odd", "-Wl,--dynamic-linker=/lib/ld-odd.so")
    remedies = f"/lib/ld-odd.so.*`emutrace fetch sysroot --arch {FOREIGN.name}`.*--sysroot"
    with pytest.raises(ProgramNotFound, match=remedies):
        find_sysroot(find_program([str(path)]))


def test_fetching_is_not_offered_for_musl(compile_c):
    path = compile_c(FOREIGN, "odd", "-Wl,--dynamic-linker=/lib/ld-musl-odd.so.1")
    with pytest.raises(ProgramNotFound, match="Alpine"):
        find_sysroot(find_program([str(path)]))


def test_a_bad_choice_is_never_replaced(program, tmp_path):
    with pytest.raises(EmutraceError, match="not a folder"):
        find_sysroot(program, tmp_path / "absent")
    with pytest.raises(ProgramNotFound, match=f"has no {FOREIGN.name} loader"):
        find_sysroot(program, tmp_path)


def test_a_loader_may_be_an_absolute_link(program, make_root):
    root = make_root("root")
    loader = root / program.loader.lstrip("/")
    loader.rename(root / "lib/ld-real.so")
    loader.symlink_to("/lib/ld-real.so")
    assert find_sysroot(program, root) == root
