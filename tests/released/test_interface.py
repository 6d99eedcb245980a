from tests.released.interface import offered, promised


def test_no_released_name_has_gone():
    assert promised() - offered() == set()


def test_every_name_is_listed():
    assert offered() - promised() == set(), "run python -m tests.released.interface"
