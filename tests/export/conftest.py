import subprocess

import pytest

import emutrace
from tests.support import CHECKOUT
from tests.support.machines import kernel_image

HARMFUL = '</text><script>alert("x")</script>]]>;a,b\nfn=(1)\x1b[31m&'
AS_TEXT = HARMFUL.replace("\n", r"\n").replace("\x1b", r"\x1b")


@pytest.fixture(scope="session")
def harmful_name():
    """As every format should show it."""
    return AS_TEXT


@pytest.fixture(scope="session")
def counted(build, tmp_path_factory):
    """A run of counted.c, in which one function is called HARMFUL."""
    folder = tmp_path_factory.mktemp("counted")
    rename = ["objcopy", f"--redefine-sym=harmful={HARMFUL}"]
    subprocess.run([*rename, build("export/counted.c"), folder / "counted"], check=True)
    return emutrace.run(folder / "counted", output=folder / "trace", export=False)


@pytest.fixture(scope="session")
def announcer(build):
    flags = "-O2", "-pthread", f"-I{CHECKOUT / 'emutrace/include'}"
    return lambda guest="x86_64": build("events/announce.c", guest, *flags)


@pytest.fixture(scope="session")
def announced(announcer, tmp_path_factory):
    return emutrace.run(announcer(), output=tmp_path_factory.mktemp("announced") / "trace")


@pytest.fixture(scope="session")
def announced_in_vm(announcer, tmp_path_factory):
    output = tmp_path_factory.mktemp("vm") / "trace"
    return emutrace.vm(announcer("aarch64"), kernel=kernel_image("aarch64"), output=output)
