"""A signal ends a command with status 130, whatever Python is doing when it comes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CHECKOUT, EMUTRACE

ENDING = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]

# Python runs this before any of our code.
SITE = """
import atexit, os, sys, time

def send(kill=os.kill, pid=os.getpid()):
    kill(pid, {number})

class Sender:
    def __del__(self, send=send):
        send()

def convert():
    try:
        send()
    except BaseException:
        raise ImportError from None

def on_import(name, action):
    sys.addaudithook(lambda event, details: event == "import" and details[0] == name and action())

{moment}
"""
MOMENTS = {
    "loading": "on_import('click', send)",
    "making a dataclass": "on_import('difflib', lambda: exec('send()'))",
    "in a destructor": "on_import('difflib', lambda: (Sender() and 0, time.sleep(600)))",
    "loading an extension": "on_import('difflib', convert)",
    "twice": "on_import('difflib', lambda: (atexit.register(send), send()))",
    "exiting": "on_import('difflib', lambda: atexit.register(send))",
}


def run_with(moment, number, *command, **options):
    Path("sitecustomize.py").write_text(SITE.format(number=int(number), moment=moment))
    variables = {**os.environ, "PYTHONPATH": f"{Path.cwd()}{os.pathsep}{CHECKOUT}"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def launcher(build):
    program = build(str(CHECKOUT / "launcher/emutrace.c"))
    main = program.with_name("emutrace-main")
    main.write_text(f"#!{sys.executable}\nfrom emutrace.__main__ import main\nmain()\n")
    main.chmod(0o755)
    return program


@pytest.mark.parametrize("number", ENDING)
@pytest.mark.parametrize("moment", MOMENTS)
def test_at_an_awkward_moment(moment, number):
    # To suggest a command, it imports difflib.
    assert run_with(MOMENTS[moment], number, *EMUTRACE, "misspelled").returncode == 130


@pytest.mark.parametrize("number", ENDING)
def test_while_python_starts(launcher, number):
    assert run_with("send()", number, launcher, "header").returncode == 130


@pytest.mark.parametrize("number", ENDING)
def test_once_python_has_dropped_its_handlers_the_status_stands(number):
    assert run_with("sys.last = Sender()", number, *EMUTRACE, "header").returncode == 0


def test_the_guest_inherits_the_callers_mask_and_variables(launcher):
    def block():
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGHUP])

    command = ("run", "-q", "env", "--list-signal-handling", "env")
    done = run_with("", 0, launcher, *command, preexec_fn=block)
    assert [line.split()[0] for line in done.stderr.splitlines() if "BLOCK" in line] == ["HUP"]
    assert "EMUTRACE_DEFERRED" not in done.stdout
