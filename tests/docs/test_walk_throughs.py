"""Does what each page says, in order, in one shell, and compares the output that it shows."""

import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from emutrace.arch import by_name
from emutrace.base.cache import cache_folder
from emutrace.provision.fetch import fetch_qemu
from emutrace.provision.kernels import fetch_busybox, fetch_kernel
from emutrace.provision.qemu.system_fetch import fetch_system_qemu
from tests.docs.outputs import fits
from tests.docs.pages import PAGES, blocks
from tests.support import CHECKOUT
from tests.support.images import folder, program, saved, symlink, tar

ARM = by_name("aarch64")
# Commands that start so are not typed here. Each has a test of its own, or needs a registry.
NOT_TYPED = {
    "make ": "test_text.py checks the verbs, and the demo's own commands come before every page",
    "python3 -m venv ": "test_install.py",
    "emutrace replay --gdb ": "hunt/test_hunt.py, with a gdb",
    "emutrace run --image debian:13 ": "container/test_engine.py, with a registry of its own",
    "docker ": "needs a registry",
}
C_FLAGS = shlex.join(["-D_GNU_SOURCE", f"-I{CHECKOUT}/emutrace", f"-I{CHECKOUT}/plugins"])
# A guest's start-up reads every variable, so many of them would reorder its profile.
KEPT = re.compile(r"HOME|TMPDIR|BROWSER|APT_CONFIG|(EMUTRACE|XDG)_\w+|\w+_proxy", re.IGNORECASE)
BROWSER = """#!/usr/bin/env python
import sys, urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
direct.open(sys.argv[1].partition("?url=")[2]).read()
"""


class Step(NamedTuple):
    command: str
    shown: str | None = None
    varies: bool = False


def steps_of(page):
    steps = []
    for number, block in enumerate(blocks(page)):
        if block.language == "c":
            Path(f"block{number}.c").write_text(block.text)
            steps.append(Step(f"gcc -Wall -Werror {C_FLAGS} -c block{number}.c"))
        elif block.language == "python" and "def test_" in block.text:
            Path(f"test_block{number}.py").write_text(block.text)
            steps.append(Step(f"pytest -q test_block{number}.py --emutrace-update"))
            steps.append(Step(f"pytest -q test_block{number}.py"))
        elif block.language == "python":
            Path(f"block{number}.py").write_text(block.text)
            steps.append(Step(f"python block{number}.py"))
        elif block.language == "output":
            steps[-1] = Step(steps[-1].command, block.text, block.varies)
        for command, shown in block.commands():
            if shown is not None or not command.startswith(tuple(NOT_TYPED)):
                steps.append(Step(command, shown, block.varies))
    return steps


def type_in(steps, where):
    """Check each command's exit status, and its output if the page shows that."""
    logs = Path(tempfile.mkdtemp(prefix=".logs", dir=where))
    script = []
    for number, step in enumerate(steps):
        status = re.search(r"# .*exits with (\d+)", step.command)
        log = shlex.quote(str(logs / str(number)))
        script += [
            f"echo $ {shlex.quote(step.command)}",
            f"{{ {step.command}\n}} >{log} 2>&1",
            f"[ $? = {status[1] if status else 0} ] || {{ cat {log}; echo wrong status; exit 1; }}",
        ]
    run_script(script, where)
    for number, (command, shown, varies) in enumerate(steps):
        real = (logs / str(number)).read_text(errors="replace")
        assert shown is None or fits(shown, real, varies), f"$ {command}\n{real}"


def run_script(script, where):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {name: value for name, value in os.environ.items() if KEPT.fullmatch(name)}
    with subprocess.Popen(
        ["bash", "-c", "\n".join([*script, "wait"])],
        cwd=where,
        env={**environment, "PATH": path, "PYTHONPATH": str(CHECKOUT)},
        stdin=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        try:
            assert shell.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def link_sources(into):
    for name in ("README.md", "docs", "examples"):
        (into / name).symlink_to(CHECKOUT / name)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that the Makefile's demo builds, with the emutrace that is installed."""
    where = tmp_path_factory.mktemp("demo")
    link_sources(where)
    ask = ["make", "--dry-run", "--silent", "--assume-old=native", "BIN=BIN", "demo"]
    recipe = subprocess.check_output(ask, cwd=CHECKOUT, env={"PATH": os.defpath}, text=True)
    type_in([Step(line) for line in recipe.replace("BIN/", "").splitlines()], where)
    return where / "build"


@pytest.fixture
def browser(viewer_port, tmp_path, monkeypatch):
    """Takes the trace, as Perfetto's page would."""
    (tmp_path / "browser").write_text(BROWSER)
    (tmp_path / "browser").chmod(0o755)
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))


@pytest.fixture
def saved_image():
    """In place of what `docker save` writes."""
    shell = program("bin/busybox", fetch_busybox(ARM))
    layer = tar(folder("bin"), shell, *(symlink(f"bin/{n}", "busybox") for n in ("sh", "env")))
    saved(layer, path="ci.tar", Cmd=["sh"])


@pytest.fixture
def cache_without_sysroots(tmp_path, monkeypatch):
    """A sysroot in the user's cache would change the libraries of the other tests' programs."""
    fetch_qemu(), fetch_system_qemu(), fetch_kernel(ARM), fetch_busybox(ARM)
    (tmp_path / "cache").mkdir()
    for pattern in ("qemu-*", "kernel-*", "busybox-*"):
        for tree in cache_folder().glob(pattern):
            (tmp_path / "cache" / tree.name).symlink_to(tree)
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))


NEEDS = {
    "emutrace view": "browser",
    "--image ci.tar": "saved_image",
    "fetch sysroot": "cache_without_sysroots",
}


@pytest.mark.parametrize("page", [p for p in PAGES if {b.language for b in blocks(p)} - {"text"}])
def test_the_page_works(page, demo, request, tmp_path):
    link_sources(tmp_path)
    (tmp_path / "build").symlink_to(demo)
    steps = steps_of(page)
    for sign, fixture in NEEDS.items():
        if any(sign in step.command for step in steps):
            request.getfixturevalue(fixture)
    type_in(steps, tmp_path)


def test_a_wrong_status_or_output_is_noticed(tmp_path):
    type_in([Step("echo no >&2; false  # exits with 1", "no\n")], tmp_path)
    for step in (Step("false"), Step("true  # exits with 1"), Step("echo a", "b\n")):
        with pytest.raises(AssertionError):
            type_in([step, Step("true")], tmp_path)
