import pytest

from tests.support.faults import files


@pytest.fixture(autouse=True)
def _no_temporary_file_stays(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t m,p é")
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    assert files(folder) == []


@pytest.fixture
def patient(build):
    """Calls tick 1,000 times, says "ready", and after its input's end 5,000,000 times more."""
    return build("process/until_input_ends.c")
