import pytest

import emutrace
from tests.support import CHECKOUT
from tests.support.machines import kernel_image, system_qemu


@pytest.fixture(autouse=True)
def _no_downloads(guests_are_fetched):
    pass


@pytest.fixture
def vm():
    def run(guest, *command, qemu=None, release="6.12", **options):
        chosen = {"qemu": system_qemu(guest, qemu), "kernel": kernel_image(guest, release)}
        return emutrace.vm(command, **{"export": False, "timeout": 250, **chosen, **options})

    return run


@pytest.fixture
def pipe_program(build):
    return lambda guest: build(str(CHECKOUT / "examples/pipe.c"), guest, "-O2")
