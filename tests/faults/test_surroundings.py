"""Awkward places to work in, and company."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import emutrace
from tests.support import CHECKOUT, EMUTRACE, calls, cli
from tests.support.faults import cache_with_downloads, files, started

ODD = "a b,c=d é日本"


def test_many_runs_share_a_cold_cache(build, monkeypatch):
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache_with_downloads(Path("cache").absolute())))
    program = build("fib.c", "aarch64", "-O1", "-static")
    with ExitStack() as stack:
        runs = [stack.enter_context(started("run", "-qo", name, program)) for name in "abcdef"]
        assert {each.communicate() for each in runs} == {("610\n", "")}
    recordings = [emutrace.open(f"{name}.emutrace") for name in "abcdef"]
    assert {calls(each)["fib"] for each in recordings} == {1973}
    assert list(Path("cache").glob("sources-*/*/*"))
    assert not list(Path("cache").rglob(".*"))


@pytest.mark.usefixtures("guests_are_fetched")
def test_every_path_is_awkward(build, monkeypatch):
    """The machines also share a cold cache, as that needs a boot too."""
    top = Path(ODD).absolute()
    shutil.copytree(CHECKOUT / "emutrace", top / "installed/emutrace")
    monkeypatch.setenv("PYTHONPATH", str(top / "installed"))
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache_with_downloads(top / "cache")))
    monkeypatch.chdir(top)
    program = shutil.copy(build("fib.c", "aarch64", "-O1", "-static"), top / ODD)

    commands = {f"{ODD} 1": ("run", "sh", "-c", '"$0"')} | {f"{ODD} {n}": ("vm",) for n in (2, 3)}
    with ExitStack() as stack:
        runs = [
            stack.enter_context(started(verb, "-qo", name, *rest, program))
            for name, (verb, *rest) in commands.items()
        ]
        outputs, remarks = zip(*(each.communicate() for each in runs), strict=True)
    assert set(outputs) == {"610\n"} and "".join(remarks).count("booting") == 1
    assert {calls(emutrace.open(f"{name}.emutrace"))["fib"] for name in commands} == {1973}

    hunted = cli("hunt", "--arch", "aarch64", "--seeds", "1:1", "-o", ODD, "false")
    assert hunted.returncode == 1
    assert "the same ending and output" in cli("replay", "--no-export", f"{ODD}.bundle").stderr


def as_ordinary_user(*arguments):
    home = Path("home").absolute()
    home.mkdir(0o555, exist_ok=True)
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "TMPDIR")}
    command = ["unshare", "--map-user=1234", "--map-group=1234", *EMUTRACE, *arguments]
    environment["HOME"] = str(home)
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)


def test_a_read_only_home(build):
    done = as_ordinary_user("run", "-q", "sh", "-c", build("fib.c"))
    assert (done.returncode, done.stdout, done.stderr) == (0, "610\n", "")
    assert "fib.c" in as_ordinary_user("report", "--function", "fib", "trace.emutrace").stdout

    refused = as_ordinary_user("vm", "true")
    assert refused.returncode == 125 and "set EMUTRACE_CACHE" in refused.stderr
    assert files("home") == []
