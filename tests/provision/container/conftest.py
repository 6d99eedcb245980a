import subprocess

import pytest

from tests.support import EMUTRACE


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, and no way to the developer's Docker engine or its settings."""
    private = tmp_path_factory.mktemp("private")
    monkeypatch.setenv("EMUTRACE_CACHE", str(private / "cä che,:"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{private}/none")
    (private / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(private))
    for name in ("DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    return private / "cä che,:"


@pytest.fixture
def run():
    """`emutrace run` as an ordinary user with no capabilities, whoever runs the tests."""

    def as_user(*arguments, before=("unshare", "--map-user=1234", "--map-group=1234"), **options):
        command = [*before, *EMUTRACE, "run", "--no-export", *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "timeout": 300, **options}
        return subprocess.run(command, capture_output=True, text=True, **options)

    return as_user
