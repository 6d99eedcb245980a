import pytest

from tests.support import CHECKOUT


@pytest.fixture
def build_plugin(build):
    """Compile a plugin of tests/programs/qemu for this host."""
    flags = ("-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{CHECKOUT / 'plugins'}")
    return lambda name, *more: build(f"qemu/{name}.c", "x86_64", *flags, *more)
