import random
import re
import shutil
from collections import defaultdict

import pytest

from emutrace.symbols import FunctionSymbol
from tests.symbols import oracles
from tests.symbols.oracles import TRIPLETS, names, run, stripped, symbol, symbols, walk

FAR_APART = "-nostdlib -Wl,-e,main,-Ttext=0x400000,--section-start=.far=0x20000000 far.c"

every_architecture = pytest.mark.parametrize("triplet", TRIPLETS)
with_eh_frame = pytest.mark.parametrize("triplet", [t for t in TRIPLETS if "arm" not in t])


def static(triplet):
    return f"{triplet}-gcc -O2 -static plain.c"


def dynamic(triplet):
    return f"{triplet}-gcc -O2 -g -fasynchronous-unwind-tables plain.c"


def libc(triplet):
    return run(f"{triplet}-gcc", "-print-file-name=libc.so.6").strip()


@every_architecture
def test_every_function_has_one_of_the_names_that_readelf_lists(build, load, triplet):
    path = build(static(triplet))
    image, aliases = load(path), defaultdict(set)
    for each in symbols(path):
        name = each.name.removeprefix("__GI_")
        aliases[each.start].add(name + ("" if each.kind == "FUNC" else " (resolver)"))
    whole = [s for s in symbols(path) if s.size and "." not in s.name]
    assert len(whole) > 500
    for each in whole:
        function, end = image.function_at(each.start)
        assert function.entry == each.start < end
        assert function.name in aliases[each.start]


@every_architecture
def test_aliases_give_way_to_the_familiar_name(build, load, triplet):
    for path in (build(static(triplet)), libc(triplet)):
        found = names(load(path))
        assert {"malloc", "free", "printf", "puts", "write", "read"} <= found
        assert not {"__libc_malloc", "cfree", "_IO_printf", "__write", "llseek", "index"} & found
        assert not [name for name in found if name and ("@" in name or name.startswith("$"))]


@every_architecture
def test_resolvers_clones_and_linkage_tables(build, load, triplet):
    path = build(dynamic(triplet))
    image = load(path)
    assert image.function_at(symbol(path, "choose").start)[0].name == "chosen (resolver)"
    assert {name for name in names(image) if name and "cloned" in name} == {"cloned"}
    assert not image.function_at(symbol(path, "main").start)[0].stub
    tables = [at for name, (at, _) in oracles.sections(path).items() if name.startswith(".plt")]
    assert tables
    assert all(image.function_at(address)[0].stub for table in tables for address in table)


@every_architecture
def test_file_offsets_and_build_id(build, load, triplet):
    path = build(dynamic(triplet))
    image = load(path)
    for name in (".text", ".data"):
        addresses, offset = oracles.sections(path)[name]
        assert image.address_of(offset + 2) == addresses.start + 2
    assert image.address_of(path.stat().st_size) is None
    assert f"Build ID: {image.build_id}\n" in run("readelf", "-n", path)


@with_eh_frame
@pytest.mark.parametrize("recipe", [static, dynamic], ids=["no search table", "search table"])
def test_stripped_code_has_the_bounds_of_its_unwind_records(build, load, tmp_path, triplet, recipe):
    path = stripped(build(recipe(triplet)), tmp_path)
    image, text = load(path), oracles.sections(path)[".text"][0]
    found = {range(start, end) for start, end, function in walk(image) if function}
    expected = {record for record in oracles.unwind_records(path) if record.start in text}
    found -= {each for each in found - expected if image.function_at(each.start)[0].stub}
    assert {record for record in found if record.start in text} == expected != set()


def test_stripped_arm_code_has_the_bounds_of_its_index(build, load, tmp_path):
    path = build(dynamic("arm-linux-gnueabihf"))
    main = symbol(path, "main")
    image = load(stripped(path, tmp_path))
    assert image.function_at(main.start + main.size - 2)[0] == FunctionSymbol(
        None, main.start, loose=True
    )


@every_architecture
def test_program_headers_alone_give_names_and_bounds(load, tmp_path, triplet):
    bare = stripped(libc(triplet), tmp_path, "--strip-sections")
    image = load(bare)
    assert image.build_id == load(libc(triplet)).build_id
    for name in ("malloc", "puts", "write"):
        start = symbol(libc(triplet), name).start
        assert image.function_at(start + 4)[0][:3] == (name, start, False)


def test_symbols_of_every_shape(build, load, tmp_path):
    built = build("gcc -nostdlib -Wa,-L -Wl,--discard-none,-e,no_type shapes.S")
    path = tmp_path / "shapes"
    path.write_bytes(built.read_bytes().replace(b"latinX", b"latin\xe9"))
    expected = [
        *[("base", 0), None, ("outer", 2), ("nested", 3), ("outer", 2), ("outer", 2)],
        *[("no_type", 6), ("no_type", 6), (None, 8), ("no_size", 9), ("no_size", 9), None],
        *[("left", 12), ("right", 13), ("right", 13), ("latin\\xe9", 15), None],
    ]
    base = symbol(built, "base").start
    for part, answer in enumerate(expected):
        function = answer and FunctionSymbol(answer[0], base + 16 * answer[1], False)
        for address in (base + 16 * part, base + 16 * part + 15):
            assert load(path).function_at(address)[0] == function, part


def test_answers_do_not_depend_on_earlier_questions(build, load):
    path = build(static("x86_64-linux-gnu"))
    spans = list(walk(load(path)))
    questions = [(at, function) for start, end, function in spans for at in (start, end - 1)]
    random.Random(1).shuffle(questions)
    image = load(path)
    assert [(at, image.function_at(at)[0]) for at, _ in questions] == questions


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_cold_part_belongs_to_the_function_from_its_own_file(build, load, linker):
    objects = [build(f"gcc -O2 -fPIC -c -DOWNER={owner} cold.c") for owner in ("one", "two")]
    path = build(f"gcc -shared -fuse-ld={linker} {objects[0]} {objects[1]}")
    image, starts = load(path), defaultdict(list)
    for each in sorted(symbols(path), key=lambda s: s.start):
        starts[each.name].append(each.start)
    assert len(starts["check.cold"]) == 2
    for name in ("check", "one", "two"):
        for hot, cold in zip(starts[name], starts[f"{name}.cold"], strict=True):
            assert image.function_at(cold)[0] == FunctionSymbol(name, hot, False)


@pytest.mark.parametrize("triplet", ["x86_64-linux-gnu", "i686-linux-gnu"])
def test_stripped_cold_parts_find_their_function_and_nothing_else_does(
    build, load, tmp_path, triplet
):
    path = build(static(triplet))
    named, nameless = load(path), load(stripped(path, tmp_path))
    parts = [(start, f.entry) for start, _, f in walk(nameless) if f and f.entry != start]
    assert len(parts) > len([s for s in symbols(path) if s.name.endswith(".cold")]) * 0.9
    assert parts == [(start, named.function_at(start)[0].entry) for start, _ in parts]


def test_numbered_cold_parts(build, load):
    path = build("clang -O2 -fPIC -shared -mllvm -hot-cold-split -DOWNER=one cold.c")
    function, _ = load(path).function_at(symbol(path, "one.cold.1").start)
    assert function == FunctionSymbol("one", symbol(path, "one").start, apart=True)


@pytest.mark.parametrize(
    ("command", "part"),
    [
        ("gcc -O2 -fno-plt -mindirect-branch=thunk plain.c", "__x86_indirect_thunk"),
        ("gcc -O2 -mfunction-return=thunk plain.c", "__x86_return_thunk"),
        ("clang -O2 -fno-plt -mretpoline plain.c", "__llvm_retpoline"),
        ("riscv64-linux-gnu-gcc -Os -msave-restore plain.c", "__riscv_save"),
        ("riscv64-linux-gnu-gcc -Os -msave-restore plain.c", "__riscv_restore"),
        (dynamic("i686-linux-gnu"), "get_pc_thunk"),
        (f"aarch64-linux-gnu-gcc {FAR_APART}", "_veneer"),
        (f"arm-linux-gnueabihf-gcc {FAR_APART}", "_veneer"),
        (f"clang --target=aarch64-linux-gnu -fuse-ld=lld {FAR_APART}", "Thunk_"),
    ],
)
def test_glue_is_a_stub_even_without_its_name(build, load, tmp_path, command, part):
    path = build(command)
    glue = [each for each in symbols(path) if part in each.name]
    assert glue
    for image in (load(path), load(stripped(path, tmp_path))):
        assert all(image.function_at(each.start)[0].stub for each in glue)
        function, _ = image.function_at(symbol(path, "main").start)
        assert not (function and function.stub)


@every_architecture
def test_a_linkage_table_is_a_stub_without_its_section(build, load, tmp_path, triplet):
    path = build(dynamic(triplet))
    listed = oracles.run(f"{triplet}-objdump", "-d", "-j", ".plt", path)
    entries = [int(at, 16) for at in re.findall(r"^(\w+) <\w+@plt>:", listed, re.MULTILINE)]
    image = load(stripped(path, tmp_path, "--strip-sections"))
    assert entries and all(image.function_at(each)[0].stub for each in entries)


def test_a_stripped_pc_thunk_is_known_by_its_code(build, load, tmp_path):
    path = build(static("i686-linux-gnu"))
    thunk = symbol(path, "__x86.get_pc_thunk.si")
    assert load(stripped(path, tmp_path)).function_at(thunk.start)[0].stub


@pytest.mark.parametrize("triplet", ["x86_64-linux-gnu", "aarch64-linux-gnu", "s390x-linux-gnu"])
def test_stripped_implementations_take_the_name_of_their_ifunc(build, load, tmp_path, triplet):
    path = build(f"{triplet}-gcc -O2 -fPIC -shared plain.c")
    image = load(stripped(path, tmp_path))
    expected = {symbol(path, "quick").start, symbol(path, "slow").start}
    assert {f.entry for _, _, f in walk(image) if f and f.name == "chosen"} == expected


def test_names_outlive_the_file(build, load, tmp_path):
    path = build(dynamic("x86_64-linux-gnu"))
    copy, main = tmp_path / "copy", symbol(path, "main").start
    shutil.copy(path, copy)
    image = load(copy)
    copy.unlink()
    assert image.function_at(main)[0].name == "main"
    assert image.sources([main])[0][0].file.endswith("plain.c")


def test_a_file_rewritten_in_place_gives_no_wrong_names(build, load, tmp_path):
    path, copy = build(dynamic("x86_64-linux-gnu")), tmp_path / "copy"
    shutil.copy(path, copy)
    image = load(copy)
    copy.write_bytes(path.read_bytes().replace(b"main\0", b"evil\0") + b"\0")
    assert "evil" not in names(image)
