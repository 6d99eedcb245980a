"""The recipes for CI."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import yaml

from emutrace.cli import hunt
from tests.support import CHECKOUT

RECIPES = CHECKOUT / "examples/ci"


def test_actionlint_accepts_the_workflow():
    found = shutil.which("actionlint", path=CHECKOUT / "build/actionlint/bin")
    if not found and not os.environ.get("CI"):
        pytest.skip("actionlint is missing: install micromamba and run `make test`")
    done = subprocess.run([found, RECIPES / "github.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("name", ["github.yml", "gitlab.yml"])
def test_the_commands_parse(name):
    text = (RECIPES / name).read_text()
    assert "hunt" in str(yaml.safe_load(text))
    (line,) = re.findall(r"emutrace hunt (.*)", text)
    given = hunt.command.make_context("hunt", shlex.split(line)).params
    assert (given["junit"], given["command"]) == ("hunt.xml", ("./race",))
