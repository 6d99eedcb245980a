import pytest

from emutrace.symbols.kernel.functions import FunctionTable
from emutrace.symbols.kernel.symbols import Symbol
from emutrace.symbols.pieces import PieceRole, lineage, user_name
from tests.symbols.oracles import names, symbols

CALLED_PIECE = PieceRole.INNER | PieceRole.APART


@pytest.mark.parametrize(
    ("symbol", "name", "original", "role"),
    [
        (b"f.constprop.0.isra.0", "f", b"f", PieceRole.WHOLE),
        (b"f.lto_priv.1", "f", b"f.lto_priv.1", PieceRole.WHOLE),
        (b"f.lto_priv.1.part.0.cold", "f", b"f.lto_priv.1", CALLED_PIECE),
        (b"f.part.0.lto_priv.0", "f", b"f", PieceRole.APART),
        (b"f.localalias", "f", b"f.localalias", PieceRole.WHOLE),
        (b"f.__uniq.123.llvm.456.warm", "f", b"f.__uniq.123.llvm.456", PieceRole.INNER),
        (b"f.specialized.2", "f", b"f", PieceRole.WHOLE),
        (b"f.__part.7", "f", b"f", PieceRole.INNER),
        (b"f.cold.1", "f", b"f", CALLED_PIECE),
        (b"f.omp_outlined_debug__.3", "f", b"f", CALLED_PIECE),
        (b"nested.0", "nested", b"nested.0", PieceRole.WHOLE),
        (b"_ZN2ns1fEi.resume", "ns::f", b"_ZN2ns1fEi", CALLED_PIECE),
        (b"__GI___tunables_init", "__tunables_init", b"__GI___tunables_init", PieceRole.WHOLE),
        (b"list.destroy", "list.destroy", b"list.destroy", PieceRole.WHOLE),
        (b"f.isra.0.of", "f.isra.0.of", b"f.isra.0.of", PieceRole.WHOLE),
        (b".cold", ".cold", b".cold", PieceRole.WHOLE),
    ],
)
def test_suffixes(symbol, name, original, role):
    assert (user_name(symbol), *lineage(symbol)[1:]) == (name, original, role)


def test_gos_names_are_not_taken_for_pieces(build, load):
    assert {"main.cold", "main.init.0", "main.part"} <= names(load(build("go build suffixes.go")))


def test_clangs_nameless_regions_belong_to_their_function(build, load):
    for level in ("-O0 -g", "-O2"):
        path = build(f"clang {level} -fopenmp -fPIC -c ../../programs/names/pieces.c")
        path = build(f"clang -shared {path}")
        regions = [each for each in symbols(path) if each.name.startswith(".omp_outlined")]
        assert {load(path).function_at(each.start)[0].name for each in regions} == {"parallel"}


def test_a_kernels_copies_share_an_entry_unless_they_are_far_apart():
    listed = [b"f.part.0", b"f", b"f.isra.0", b"g.lto_priv.0", b"g.lto_priv.1", b"f.isra.0.cold"]
    placed = [Symbol(name, 0x100 * n) for n, name in enumerate(listed, 1)]
    placed.append(Symbol(b"f.constprop.0", 0x80000))
    table = FunctionTable(FunctionTable.pack(placed, [range(0x100, 0x90000)]))
    found = [table.function_at(each.address)[0] for each in placed]
    assert [(f.name, f.entry, f.original or f.entry, f.apart) for f in found] == [
        ("f", 0x100, 0x100, True),
        ("f", 0x200, 0x100, False),
        ("f", 0x300, 0x100, False),
        ("g", 0x400, 0x400, False),
        ("g", 0x500, 0x500, False),
        ("f", 0x300, 0x100, False),
        ("f", 0x80000, 0x80000, False),
    ]
