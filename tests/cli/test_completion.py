"""Real shells, on a terminal, complete what is typed."""

import os
import sys
from pathlib import Path

import pexpect
import pytest

from emutrace import cli
from tests.support import CHECKOUT

SHELLS = {
    "bash": "bash --norc",
    "zsh": "zsh --no-rcs",
    "fish": "fish --no-config",
}
# What is typed before Tab, and the last word after it. Each shell's script has a way for each.
OF_EACH_KIND = {
    "who": "who-wrote",
    "run --arch s": "s390x",
    "info tr": "trace.emutrace",
    "run --mem ./pro": "./program",
}
MORE = {
    "fetch sysr": "sysroot",
    "report --call": "--callers",
    "run ./program --time": "--time",  # It would be the program's option.
    "run --time": "--timeout",
    "vm --arch a": "aarch64",  # There is no VM for arm.
    "export trace.emutrace -f fla": "flamegraph",
    "diff trace.emutrace old/": "old/trace.emutrace",
    "info two": "two words.emutrace",
    "replay tr": "trace.bundle",
}


def set_up_line(shell):
    """As the manual gives it."""
    rows = (CHECKOUT / "docs/guides/setup.md").read_text().splitlines()
    (row,) = (each for each in rows if each.startswith(f"| {shell} |"))
    return row.split("`")[-2].replace("\\|", "|")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes(shell, tmp_path):
    Path("old").mkdir()
    for stem in ("trace", "old/trace"):
        for ending in ("emutrace", "pftrace", "bundle"):
            Path(f"{stem}.{ending}").touch()
    for name in ("two words.emutrace", "program"):
        Path(name).touch()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "HOME": str(tmp_path), "TERM": "dumb"}
    completions = OF_EACH_KIND | (MORE if shell == "bash" else {})
    with pexpect.spawn(SHELLS[shell], env=environment, timeout=120, encoding="utf-8") as terminal:
        terminal.sendline(set_up_line(shell))
        for number, (typed, word) in enumerate(completions.items()):
            # Ctrl-A goes to the line's start, so that it prints its words instead of running.
            terminal.sendline(f"emutrace {typed}\t\x01printf '<%s>' {number} ")
            terminal.expect(rf"<{number}><emutrace>(<[^>]*>)*<([^>]*)>[^<]")
            assert terminal.match[2] == word


def test_listing_the_commands_imports_none_of_them(invoke, monkeypatch):
    monkeypatch.setattr(cli.Commands, "get_command", lambda *_: pytest.fail("imported"))
    assert "who-wrote   Show the writes" in invoke("--help")[1]
    for name, value in {"_EMUTRACE_COMPLETE": "bash_complete", "COMP_CWORD": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMP_WORDS", "emutrace ")
    assert invoke()[1].split() == [f"plain,{name}" for name in cli.COMMANDS]
