import pytest

from emutrace.symbols.demangle import plain_name
from tests.symbols.oracles import names, run, symbols


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpp_names_have_no_parameters_or_return_type(build, load, compiler):
    assert names(load(build(f"{compiler} -O0 classes.cc"))) >= {
        "ns::Class::method",
        "ns::Class::~Class",
        "ns::Class::operator<",
        "ns::Class::operator()",
        "ns::twice<int>",
        "ns::(anonymous namespace)::hidden",
        "non-virtual thunk to ns::Class::side",
        "std::vector<int, std::allocator<int> >::push_back",
    }


def test_cpp_names_agree_with_cxxfilt(build):
    path = build("g++ -O0 classes.cc")
    mangled = [s.name for s in symbols(path) if s.name.startswith(("_ZN", "_ZSt", "_ZZ"))]
    expected = run("c++filt", "--no-params", lines=mangled).splitlines()
    assert len(mangled) > 40
    for name, plain in zip(mangled, expected, strict=True):
        assert plain_name(name.encode()).replace(" ", "") == plain.replace(" ", "")


@pytest.mark.parametrize("scheme", ["", "-Csymbol-mangling-version=v0"])
def test_rust_names_have_no_hash(build, load, scheme):
    found = names(load(build(f"rustc -g -O {scheme} hello.rs")))
    assert {"hello::main", "hello::greeting::say", "core::fmt::write"} <= found
    assert not [name for name in found if name and name.startswith(("_ZN", "_RN", "_RI"))]


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        (b"_ZN2ns1fEi.isra.0", "ns::f.isra.0"),
        (b"_ZN2ns1fEi.constprop.0.part.1", "ns::f.constprop.0.part.1"),
        (b"_ZN2ns1fEi.llvm.123456", "ns::f"),
        (b"_ZN1a9f$LT$b..c17h0123456789abcdefE", "a::f<b::c"),
        (b"_Znonsense", "_Znonsense"),
        (b"_Z3a\xffbv", "_Z3a\\xffbv"),
        (b"main.(*T).method", "main.(*T).method"),
        (b"double__underscore__Fi", "double__underscore__Fi"),
    ],
)
def test_suffixes_and_names_that_are_not_mangled(symbol, expected):
    assert plain_name(symbol) == expected
