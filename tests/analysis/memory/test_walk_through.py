"""Types the commands of docs/guides/memory.md's walk-through, on each main architecture."""

import re
import shlex
import subprocess

import pytest

from emutrace import arch
from tests.support import CHECKOUT, MAIN_ARCHES, cli

PAGE = (CHECKOUT / "docs/guides/memory.md").read_text().split("\n## ")[1]
COMMANDS = [
    shlex.split(line, comments=True) for line in re.findall(r"^\$ (.*)", PAGE, re.MULTILINE)
]


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_from_the_crash_to_the_memcpy(guest, tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    compiling, recording, *questions = COMMANDS
    subprocess.run([f"{arch.by_name(guest).triplet}-gcc", *compiling[1:]], check=True)
    assert cli(*recording[1:]).returncode == 139
    (tmp_path / "overflow").unlink()  # The recording stands alone.
    answers = {}
    for _, *arguments in questions:
        done = cli(*arguments)
        assert (done.returncode, done.stderr) == (0, "")
        answers[arguments[0]] = done.stdout

    assert re.search(r"#0 +close_session at \S*overflow.c:27", answers["stack"])
    assert "<session+16> = 0x6e65737561686e69" in answers["dump"]
    culprit, innocent = (
        answers["who-wrote"].split("\nat ")[0],
        answers["who-wrote"].split("\nat ")[-1],
    )
    assert re.search(r"#\d +\S*mem(cpy|move).*\n.*log_in at \S*overflow.c:22", culprit)
    assert "open_session" in innocent
    assert "wolfeschlegelste" in answers["memory"]
