from emutrace.analysis.names.function_names import routine_name, source_name
from emutrace.compare.identity import generic_name
from tests.support.caps import capped


def test_what_compilers_add_is_dropped():
    assert source_name("f[abi:cxx11].1.isra.0.part.3.cold") == "f.1"
    assert generic_name("a<b<int>, c<d<long>>>::operator<") == "a::operator<"
    assert routine_name("__memmove_avx_unaligned_erms") == "memmove"


def test_endless_names_take_no_time():
    clones, routine = "f" + ".cold" * 100_000 + "x", "__a" + "_sve" * 100_000 + "!"
    with capped(100):
        assert (source_name(clones), routine_name(routine)) == (clones, routine)
        assert generic_name("a<" * 2000 + ">" * 2000) == "a<" * 1936 + "a" + ">" * 1936
