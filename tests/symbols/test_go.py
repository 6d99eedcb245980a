import pytest

from tests.symbols.oracles import run, stripped, symbol, symbols

BUILDS = [
    "go build hello.go",
    "go build -buildmode=pie hello.go",
    "go build -buildmode=pie -ldflags=-linkmode=external hello.go",
    "env GOARCH=arm64 go build hello.go",
    "env GOARCH=arm go build hello.go",
    "env GOARCH=s390x go build hello.go",
]


def go_functions(path):
    return [s for s in symbols(path) if s.size and s.name.startswith(("main.", "runtime.m"))]


@pytest.mark.parametrize("command", BUILDS)
@pytest.mark.parametrize("options", [[], ["--strip-sections"]], ids=["stripped", "no sections"])
def test_stripped_programs_keep_their_names(build, load, tmp_path, command, options):
    path = build(command)
    image, functions = load(stripped(path, tmp_path, *options)), go_functions(path)
    assert len(functions) > 20
    for each in functions:
        function, _ = image.function_at(each.start + 1)
        assert (function.name, function.entry) == (each.name.removesuffix(".abi0"), each.start)


@pytest.mark.parametrize("command", BUILDS)
def test_the_runtimes_table_and_dwarf_give_the_same_inlined_calls(build, load, tmp_path, command):
    path = build(command)
    main = symbol(path, "main.main")
    addresses = range(main.start, main.start + main.size - 4, 4)
    from_dwarf = load(path).sources(addresses)
    assert load(stripped(path, tmp_path)).sources(addresses) == from_dwarf
    deepest = max(from_dwarf, key=len)
    assert [level.function for level in deepest] == ["main.main", "main.middle", "main.inner"]
    assert [level.line for level in deepest[:2]] == [15, 11]


def test_lines_agree_with_gos_addr2line(build, load, tmp_path):
    path = build(BUILDS[0])
    addresses = [at for s in go_functions(path) for at in range(s.start, s.start + s.size - 1, 13)]
    expected = run("go", "tool", "addr2line", path, lines=map(hex, addresses)).splitlines()[1::2]
    found = load(stripped(path, tmp_path)).sources(addresses)
    assert [f"{levels[-1].file}:{levels[-1].line}" for levels in found] == expected
