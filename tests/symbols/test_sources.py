import shutil

import pytest

import emutrace
from emutrace.symbols.demangle import plain_name
from emutrace.symbols.dwarf.positions import Positions
from tests.symbols import oracles
from tests.symbols.oracles import TRIPLETS, run, symbol, symbols

DISCARDING = "-ffunction-sections -Wl,--gc-sections"
USUAL = "gcc -O2 -g plain.c"


def code(path, step=1):
    return sorted({at for s in symbols(path) for at in range(s.start, s.start + s.size, step)})


def assert_agrees_with_llvm(image, path, addresses):
    found = image.sources(addresses)
    expected = oracles.positions(path, addresses)
    for address, ours, theirs in zip(addresses, found, expected, strict=True):
        if not ours:
            assert theirs[-1][2] == 0, hex(address)
            continue
        assert [(s.file, s.line) for s in ours] == [level[1:] for level in theirs], hex(address)
        for level, (name, _, _) in zip(ours[1:], theirs[1:], strict=True):
            assert f"::{level.function}".endswith(f"::{plain_name(name.encode())}")
        assert ours[0].function == image.function_at(address)[0].name
    assert max(map(len, found)) >= 3


@pytest.mark.parametrize(
    "command",
    [
        *(f"{triplet}-gcc -O2 -g -fasynchronous-unwind-tables plain.c" for triplet in TRIPLETS),
        *(f"{cc} -O2 -gdwarf-{n} plain.c" for cc in ("gcc", "clang") for n in (2, 3, 4, 5)),
        *(f"{cc} -O2 -g {DISCARDING} plain.c" for cc in ("gcc", "clang -fuse-ld=lld")),
        "gcc -O0 -g plain.c",
        "gcc -O2 -g -gdwarf64 plain.c",
        "gcc -O2 -g -flto plain.c",
        "g++ -O2 -g classes.cc",
        "g++ -O2 -g -fdebug-types-section classes.cc",
        "clang++ -O2 -g classes.cc",
    ],
)
def test_lines_and_inlined_calls_agree_with_llvm(build, load, command):
    path = build(command)
    assert_agrees_with_llvm(load(path), path, code(path))


@pytest.mark.parametrize("options", ["", "-flto"])
def test_an_inlined_static_function_has_its_namespace(build, load, options):
    path = build(f"g++ -O2 -g {options} statics.cc")
    inlined = {each.function for levels in load(path).sources(code(path)) for each in levels[1:]}
    assert inlined == {"shop::twice", "shop::(anonymous namespace)::Till::ring", "plain"}


def test_rust_agrees_with_llvm(build, load):
    path = build("rustc -g -O  hello.rs")
    assert_agrees_with_llvm(load(path), path, code(path, step=97))


def test_levels_are_outermost_first_and_follow_the_order_asked(build, load):
    path = build(USUAL)
    main = symbol(path, "main")
    addresses = [0, *reversed(range(main.start, main.start + main.size)), 2**64 - 1, main.start]
    found = load(path).sources(addresses)
    assert found[0] == found[-2] == ()
    assert found[-1] == found[-3] != ()
    shown = [[(s.function, s.file.rpartition("/")[2], s.line) for s in levels] for levels in found]
    assert [("main", "plain.c", 23), ("middle", "inlined.h", 9), ("inner", "inlined.h", 4)] in shown
    assert load(path).sources([]) == []


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
def test_compressed_sections(build, load, tmp_path, method):
    path, packed = build(USUAL), tmp_path / "packed"
    run("objcopy", f"--compress-debug-sections={method}", path, packed)
    assert packed.stat().st_size < path.stat().st_size
    assert_agrees_with_llvm(load(packed), path, code(path))


@pytest.mark.parametrize("options", [[], ["--dwarf-5"]])
def test_entries_that_dwz_moved_to_a_shared_file(build, load, tmp_path, options):
    path = build("g++ -O2 -g classes.cc")
    copies = [shutil.copy(path, tmp_path / name) for name in ("one", "two")]
    run("dwz", *options, "-m", tmp_path / "common", "-M", "common", *copies)
    assert_agrees_with_llvm(load(copies[0]), path, code(path))


def test_a_second_reading_comes_from_the_cache(build, load, monkeypatch):
    path = build(USUAL)
    first = load(path).sources(code(path))
    monkeypatch.delattr(Positions, "read")
    assert load(path).sources(code(path)) == first


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + b"x" * 9])
def test_a_damaged_cache_is_made_anew(build, load, cache_folder, damage):
    path = build(USUAL)
    first = load(path).sources(code(path))
    entries = {file: file.read_bytes() for file in cache_folder.rglob("*") if file.is_file()}
    assert entries
    for file, contents in entries.items():
        file.write_bytes(damage(contents))
    assert load(path).sources(code(path)) == first
    assert {file: file.read_bytes() for file in entries} == entries


def test_an_unwritable_cache_is_harmless(build, load, cache_folder):
    cache_folder.write_text("a file, so that no folder can be made")
    path = build(USUAL)
    assert_agrees_with_llvm(load(path), path, code(path))


def test_a_second_run_gets_the_same_positions_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))

    def positions(*command):
        tables = emutrace.run(command, export=False).reader.sources
        return {module: table.parts() for module, table in tables.items()}

    first = positions("/bin/true")
    assert first and list((tmp_path / "cache").rglob("last"))
    assert positions("/bin/true") == first
    assert positions("/bin/echo") != first
    assert positions("/bin/true") == first
