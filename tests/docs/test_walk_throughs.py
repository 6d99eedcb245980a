"""Does what each page says, in order, in one shell."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from emutrace.arch import by_name
from emutrace.base.cache import cache_folder
from emutrace.provision.fetch import fetch_qemu
from emutrace.provision.kernels import fetch_busybox, fetch_kernel
from emutrace.provision.qemu.system_fetch import fetch_system_qemu
from tests.docs.pages import PAGES, blocks, commands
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
BROWSER = """#!/usr/bin/env python
import sys, urllib.request
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
direct.open(sys.argv[1].partition("?url=")[2]).read()
"""


def shell_lines(page):
    for number, (language, text) in enumerate(blocks(page)):
        if language == "c":
            Path(f"block{number}.c").write_text(text)
            yield f"gcc -Wall -Werror -c block{number}.c"
        elif language == "python" and "def test_" in text:
            Path(f"test_block{number}.py").write_text(text)
            yield f"pytest -q test_block{number}.py --emutrace-update"
            yield f"pytest -q test_block{number}.py"
        elif language == "python":
            Path(f"block{number}.py").write_text(text)
            yield f"python block{number}.py"
        yield from (c for c in commands(language, text) if not c.startswith(tuple(NOT_TYPED)))


def type_in(lines, where=None):
    script = []
    for line in lines:
        status = re.search(r"# .*exits with (\d+)", line)
        check = f'[ $? = {status[1] if status else 0} ] || {{ echo "wrong status"; exit 1; }}'
        script += [f"echo $ {shlex.quote(line)}", line, check]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(CHECKOUT), "PYTEST_ADDOPTS": ""}
    with subprocess.Popen(
        ["bash", "-c", "\n".join([*script, "wait"])],
        cwd=where,
        env=environment,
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
    type_in(recipe.replace("BIN/", "").splitlines(), where)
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


@pytest.mark.parametrize("page", [p for p in PAGES if {b[0] for b in blocks(p)} - {"text"}])
def test_the_page_works(page, demo, request, tmp_path):
    link_sources(tmp_path)
    (tmp_path / "build").symlink_to(demo)
    lines = list(shell_lines(page))
    for sign, fixture in NEEDS.items():
        if any(sign in line for line in lines):
            request.getfixturevalue(fixture)
    type_in(lines)


def test_a_failing_command_is_noticed():
    type_in(["false  # exits with 1"])
    for lines in (["false", "true"], ["true  # exits with 1"]):
        with pytest.raises(AssertionError):
            type_in(lines)
