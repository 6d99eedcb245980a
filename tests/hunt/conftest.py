import pytest

from tests.support import CHECKOUT


@pytest.fixture(autouse=True)
def _no_downloads(guests_are_fetched):
    pass


@pytest.fixture(scope="session")
def example(build):
    def compiled(name, guest="aarch64", *flags):
        return build(str(CHECKOUT / f"examples/{name}.c"), guest, "-O1", "-pthread", *flags)

    return compiled
