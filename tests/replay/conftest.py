import os
import shutil

import pytest

from tests.support import CHECKOUT, cli


@pytest.fixture(scope="session")
def ledger(build, guests_are_fetched, tmp_path_factory):
    """A machine's recording of a crash. The program, its input and its files have gone since."""
    folder = tmp_path_factory.mktemp("ledger")
    shutil.copy(build("machine/ledger.c", "aarch64", "-static"), folder)
    (folder / "unread").write_text("a word that nobody read")
    given = ("--copy", "unread", "-e", "API_TOKEN=sesame-sesame", "./ledger", "API_TOKEN")
    variables = {**os.environ, "PYTHONPATH": str(CHECKOUT)}
    done = cli("record", "--system", *given, input="5\n", cwd=folder, env=variables)
    assert (done.returncode, done.stdout) == (139, "6\n8\n11\n"), done.stderr
    assert "it holds all that the program read" in done.stderr
    for name in ("ledger", "unread"):
        (folder / name).unlink()
    return folder / "trace.emutrace"


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("API_TOKEN", "sesame-sesame")
