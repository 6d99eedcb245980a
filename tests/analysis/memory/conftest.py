import pytest

from tests.support import cli


@pytest.fixture(scope="session")
def sharing(build, tmp_path_factory):
    """The path of a recording of sharing.c, and the address of its page."""
    output = tmp_path_factory.mktemp("sharing") / "trace"
    program = build("memory/sharing.c", "x86_64", "-O0")
    ran = cli("run", "--watch", "counter", "--watch", "countr", "-o", output, program)
    assert ran.returncode == 0
    assert (
        "countr is not drawn: the recording has no symbol countr: did you mean counter"
        in ran.stderr
    )
    return output.with_suffix(".emutrace"), int(ran.stdout, 16)
