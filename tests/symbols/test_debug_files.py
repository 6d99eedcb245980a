import lzma
import shutil

import pytest

from tests.symbols.oracles import names, run, stripped, symbol

WITH_ID, WITHOUT_ID = "gcc -O2 -g plain.c", "gcc -O2 -g -Wl,--build-id=none plain.c"


def split(path, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", path, debug_file)
    return debug_file


def knows_main(image, original):
    start = symbol(original, "main").start
    is_named, has_line = image.function_at(start)[0].name == "main", any(image.sources([start]))
    assert is_named == has_line
    return is_named


@pytest.mark.parametrize("folder", ["usr/lib/debug/.build-id", ".build-id"])
def test_by_build_id(build, load, tmp_path, folder):
    path, root = build(WITH_ID), tmp_path / "root"
    program, build_id = stripped(path, tmp_path), load(path).build_id
    place = root / folder / build_id[:2] / f"{build_id[2:]}.debug"
    split(build("gcc -O0 -g plain.c"), place)
    assert not knows_main(load(program, root), path)
    split(path, place)
    assert knows_main(load(program, root), path)
    assert not knows_main(load(program), path)


@pytest.mark.parametrize("folder", ["bin", "bin/.debug", "usr/lib/debug/bin", "."])
def test_by_debug_link_with_its_checksum(build, load, tmp_path, folder):
    path = build(WITHOUT_ID)
    debug_file = split(path, tmp_path / folder / "linked.debug")
    (tmp_path / "bin").mkdir(exist_ok=True)
    program = stripped(path, tmp_path / "bin", f"--add-gnu-debuglink={debug_file}")
    assert knows_main(load(program, tmp_path), path)
    debug_file.write_bytes(debug_file.read_bytes() + b"\0")
    assert not knows_main(load(program, tmp_path), path)


def test_an_unstripped_copy_in_a_named_folder(build, load, tmp_path):
    path, folder = build(WITH_ID), tmp_path / "unstripped"
    program = stripped(path, tmp_path)
    folder.mkdir()
    shutil.copy(path, folder / program.name)
    assert knows_main(load(program, folder), path)


def test_mini_debug_info_adds_to_the_exported_names(build, load, tmp_path):
    path, mini = build("gcc -O2 -fPIC -shared plain.c"), tmp_path / "mini"
    run("objcopy", "--only-keep-debug", "--strip-symbol=main", path, mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    program = stripped(path, tmp_path, f"--add-section=.gnu_debugdata={mini}")
    assert {"main", "quick", "slow"} <= names(load(program))


def test_the_systems_own_debug_package(load):
    path = run("gcc", "-print-file-name=libc.so.6").strip()
    image = load(path)
    found = names(image)
    assert {"_int_malloc", "malloc", "printf", "write", "free", "memcpy (resolver)"} <= found
    (levels,) = image.sources([symbol(path, "malloc").start])
    assert (levels[0].function, levels[0].file) == ("malloc", "malloc/malloc.c")


def test_builds_that_share_a_fixed_id_share_nothing_else(load, tmp_path):
    def built(name, text):
        (tmp_path / "p.c").write_text(text)
        run("gcc", "-g", "-Wl,--build-id=0x12345678", tmp_path / "p.c", "-o", tmp_path / name)
        return tmp_path / name

    main = "int main(void) { return 1; }"
    for line in (1, 4):
        path = built("p", "\n" * (line - 1) + main)
        assert load(path).sources([symbol(path, "main").start])[0][0].line == line
    debug_file = split(path, tmp_path / "p.debug")
    program = stripped(path, tmp_path, f"--add-gnu-debuglink={debug_file}")
    assert knows_main(load(program), path)
    split(built("moved", main), debug_file)
    assert not knows_main(load(program), path)
    (tmp_path / "copies").mkdir()
    built(f"copies/{program.name}", main.replace("1", "2"))
    assert not knows_main(load(program, tmp_path / "copies"), path)
