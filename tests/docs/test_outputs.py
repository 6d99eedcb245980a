import pytest

from tests.docs.outputs import fits


@pytest.mark.parametrize(
    ("shown", "real"),
    [
        ("a\n…\nd\n", "a\nb\nc\nd\n"),
        ("a\n  …\nd\n", "a\nd\n"),
        ("#0  f at …/pipe.c:10\n", "#0  f at /src/pipe.c:10\n"),
        ("31,125   4.9%  f\n", "  980  12.0%  f\n"),
        ("thread 14497 at 0x55000008a0\n", "thread 7 at 0xffff\n"),
        ("wrote a (28 kB)\n", "wrote a (1.2 MB)\n"),
        ("", ""),
    ],
)
def test_what_may_vary(shown, real):
    assert fits(shown, real)


@pytest.mark.parametrize("varies", [False, True])
@pytest.mark.parametrize(
    ("shown", "real"),
    [
        ("wrote a\n", "saved a\n"),
        ("a\n", "a\nb\n"),
        ("a\n…\nb\n", "b\na\n"),
        ("a … d\n", "a b\nc d\n"),
        ("f at pipe.c:10\n", "f at pipe.c:11\n"),
        ("exited with status 0\n", "exited with status 1\n"),
        ("aarch64\n", "aarch32\n"),
        ("", "a warning\n"),
    ],
)
def test_what_must_match(shown, real, varies):
    assert not fits(shown, real, varies)


def test_small_numbers_vary_only_where_the_page_says_so():
    assert not fits("seed 3 fails\n", "seed 12 fails\n")
    assert fits("seed 3 fails\n", "seed 12 fails\n", varies=True)
