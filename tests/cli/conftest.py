import pytest

import emutrace
from emutrace.cli import main


@pytest.fixture(scope="session")
def fib(build, tmp_path_factory):
    """The path of a recording of fib(15), which makes 1,973 calls of fib."""
    program = build("fib.c", "aarch64", "-O1", "-static")
    return emutrace.run(program, output=tmp_path_factory.mktemp("fib") / "fib", export=False).path


@pytest.fixture
def invoke(monkeypatch, capfd):
    """Run the command line in this process, which is quicker: gives status, stdout and stderr."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["emutrace", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code or 0, *capfd.readouterr()

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # So that main's own setting is undone.
    return run
