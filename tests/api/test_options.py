"""An option is declared once: its flag, its argument, its help and its errors follow from that."""

import inspect
import pydoc
import re
import subprocess
import sys
from importlib import import_module

import pytest

import emutrace
from emutrace import EmutraceError
from tests.support import CHECKOUT

ONLY_FOR_A_SHELL = {"quiet", "dry_run", "as_json", "markdown", "junit", "system", "port"}
ONLY_FOR_PYTHON = {"on_batch", "environment"}


@pytest.mark.parametrize("function", ["run", "vm", "qemu", "hunt", "check", "replay_bundle"])
def test_a_function_takes_what_its_command_does_with_the_same_defaults_and_help(function):
    flags = import_module(f"emutrace.cli.{function.removesuffix('_bundle')}").command.params
    arguments = inspect.signature(getattr(emutrace, function)).parameters
    assert {each.name for each in flags} - ONLY_FOR_A_SHELL == arguments.keys() - ONLY_FOR_PYTHON
    shown = pydoc.render_doc(getattr(emutrace, function), renderer=pydoc.plaintext)
    for each in flags:
        if each.name in arguments and each.param_type_name == "option":
            assert each.default == arguments[each.name].default
            assert f"{each.name}: {each.help.partition(' [')[0]}" in shown


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: emutrace.run("true", last=0), "`last` takes a count"),
        (lambda _: emutrace.run("true", debug_dirs=["--mem/"]), "^--mem/ is not .* `debug_dirs`$"),
        (lambda _: emutrace.vm("true", copies=["nothing"]), "correct `copies`"),
        (lambda _: emutrace.hunt("true", seeds=range(0)), "`seeds` takes"),
        (lambda _: emutrace.check("true", "none.json"), "write it first, with `update`$"),
        (lambda rec: emutrace.open(rec.path, "nothing"), "correct `symbols`$"),
        (lambda rec: rec.tree(max_depth=0), "^`max_depth` takes"),
        (lambda rec: rec.calls(start=10**15), "choose `start` and `end` within"),
        (lambda rec: rec.who_wrote("main"), "record it with `mem`$"),
        (lambda rec: rec.export("a.what"), "name one with `format`,"),
    ],
)
def test_errors_name_arguments(counted, call, message):
    with pytest.raises(EmutraceError) as raised:
        call(counted)
    assert re.search(message, str(raised.value))


def test_the_command_line_names_flags_for_the_same_error(counted):
    command = [sys.executable, "-m", "emutrace", "events", counted.path, "--from", "900G"]
    assert (
        "choose --from and --to within"
        in subprocess.run(command, capture_output=True).stderr.decode()
    )


def test_type_checkers_know_the_arguments(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import emutrace\n"
        "emutrace.run(['a', 'b'], last=5).profile()\n"
        "emutrace.run('a', last='5')\n"
        "emutrace.run('a', smp=2)\n"
    )
    checker = [sys.executable, "-m", "mypy", "--cache-dir", CHECKOUT / ".mypy_cache", script]
    found = subprocess.run(checker, capture_output=True, text=True, cwd=CHECKOUT).stdout
    assert re.findall(r"script.py:(\d): error", found) == ["3", "4"]
