from contextlib import ExitStack, closing
from functools import cache

import pytest

from emutrace import arch
from emutrace.provision.kernels import fetch_busybox, fetch_kernel
from emutrace.symbols.kernel import Kernel
from tests.symbols.kernel.guest import DEBIAN_KERNELS


@pytest.fixture(scope="session")
def debian():
    """Fetched before a test moves the cache: images by (arch, suite), and busyboxes by arch."""
    return {
        **{
            (name, suite): fetch_kernel(arch.by_name(name), suite) for name, suite in DEBIAN_KERNELS
        },
        **{name: fetch_busybox(arch.by_name(name)) for name, _ in DEBIAN_KERNELS},
    }


@pytest.fixture(scope="session")
def kernel_of(debian, tmp_path_factory):
    """Opens a Debian kernel once, from an empty cache: kernel_of("x86_64", "trixie")."""
    folder = tmp_path_factory.mktemp("cache")

    @cache
    def opened(name, suite):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("EMUTRACE_CACHE", str(folder))
            return kernels.enter_context(closing(Kernel.open(debian[name, suite])))

    with ExitStack() as kernels:
        yield opened


@pytest.fixture
def open_kernel(tmp_path):
    """Opens files, or bytes as a file, and closes them after the test."""

    def opened(image, vmlinux=None):
        if isinstance(image, bytes | bytearray):
            (tmp_path / "kernel").write_bytes(image)
            image = tmp_path / "kernel"
        return kernels.enter_context(closing(Kernel.open(image, vmlinux)))

    with ExitStack() as kernels:
        yield opened
