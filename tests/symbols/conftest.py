import subprocess
from functools import cache
from pathlib import Path

import pytest

from emutrace.symbols import Image

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Runs a compiler's command line among the test programs, once, and gives its output."""

    @cache
    def compiled(command):
        output = tmp_path_factory.mktemp("built") / "program"
        *leading, last = command.split()
        subprocess.run([*leading, "-o", output, last], cwd=PROGRAMS, check=True)
        return output

    return compiled


@pytest.fixture
def load():
    images = []

    def opened(path, *roots):
        images.append(Image.open(Path(path), roots))
        return images[-1]

    yield opened
    for image in filter(None, images):
        image.close()
