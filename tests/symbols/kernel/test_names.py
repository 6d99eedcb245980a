import pytest

from emutrace.symbols import FunctionSymbol
from tests.symbols.kernel import made_up
from tests.symbols.kernel.made_up import BASE


@pytest.fixture
def kernel(open_kernel):
    return open_kernel(made_up.image())


@pytest.mark.parametrize("layout", ["5.10", "6.2", "6.4", "7.0"])
def test_each_layout_of_kallsyms(open_kernel, layout):
    kernel = open_kernel(made_up.image(layout))
    assert (kernel.machine, kernel.release, kernel.has_symbols) == (183, "5.10.0-tiny", True)
    assert kernel.text == (BASE, BASE + 0x6000)
    assert kernel.address_of(made_up.LONG_NAME) == BASE + 0x3C0
    fillers = {f"filler{n}": BASE + 0x1000 + 16 * n for n in range(1100)}
    assert kernel.functions_starting("filler") == fillers


@pytest.mark.parametrize(
    ("offset", "name", "entry", "end"),
    [
        (0x100, "copy", 0x100, 0x1F0),  # Among aliases, and not cut by labels.
        (0x1F4, "padded", 0x200, 0x200),
        (0x404, "padded", 0x200, 0x410),
        (0x410, "twin", 0x240, 0x420),
        (0x420, "twin", 0x280, 0x1000),
        (0x2C0, "renamed", 0x2C0, 0x300),
        (0x300, "narrowed", 0x300, 0x340),
        (0x380, "set_return_thunk", 0x380, 0x3C0),
    ],
)
def test_function_at(kernel, offset, name, entry, end):
    function, limit = kernel.function_at(BASE + offset)
    assert (function._replace(aliases=()), limit) == (
        FunctionSymbol(name, BASE + entry),
        BASE + end,
    )


def test_a_thunk_is_a_stub(kernel):
    assert kernel.function_at(BASE + 0x340)[0].stub


def test_only_code_has_functions(kernel):
    assert kernel.function_at(0) == (None, BASE + 0x100)
    assert kernel.function_at(BASE + made_up.DATA) == (None, 2**64 - 1)
    assert kernel.functions_starting("init_task") == {}
    assert kernel.functions_starting("padded") == {"padded": BASE + 0x200}


def test_a_clone_is_found_only_if_its_arguments_are_the_same(kernel):
    assert kernel.address_of("renamed") == BASE + 0x2C0
    assert kernel.address_of("narrowed") is None
    assert kernel.address_of("filler") is None


def test_without_types_a_tasks_name_is_still_found(kernel):
    assert not kernel.has_types
    assert kernel.offset_of("task_struct", "comm") == (made_up.COMM, 16)
    assert kernel.offset_of("task_struct", "pid") is None
    assert kernel.size_of("task_struct") is None


@pytest.mark.parametrize("slide", [0, 0x2A_0021_0000, -0x20_0000])
def test_slide(kernel, slide):
    block = made_up.image()[0x1234:0x1254]
    assert kernel.slide_of(BASE + 0x1234 + slide, block) == slide % 2**64


def test_doubtful_blocks_give_no_slide(kernel):
    block = made_up.image()[0x1234:0x1254]
    assert kernel.slide_of(BASE + 0x1234, block[:8]) is None
    assert kernel.slide_of(BASE + 0x1234, block[:-1] + b"?") is None
    assert kernel.slide_of(BASE + 0x1238, block) is None
    assert kernel.slide_of(0x4020_1234, block) is None  # With the MMU off.
    assert kernel.slide_of(BASE + 0x2000, made_up.REPEATED) is None
