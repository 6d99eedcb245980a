"""How the C's files may depend on one another."""

import re
import subprocess
from graphlib import TopologicalSorter

from tests.support import CHECKOUT

ROOTS = (CHECKOUT / "emutrace", CHECKOUT / "plugins")
ENGINE = CHECKOUT / "emutrace/engine"
HEADERS = sorted(each for root in ROOTS for each in root.rglob("*.h"))


def included_by(file):
    for name in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
        yield next(at.resolve() for each in (file.parent, *ROOTS) if (at := each / name).exists())


def test_headers_form_no_cycle():
    order = list(TopologicalSorter({each: [*included_by(each)] for each in HEADERS}).static_order())
    assert order.index(ENGINE / "stacks/hooks.h") < order.index(ENGINE / "observer.h")


def test_each_header_compiles_alone():
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-fsyntax-only", *(f"-I{each}" for each in ROOTS)]
    done = subprocess.run(
        ["gcc", *flags, "-Werror=implicit", "-xc-header", *HEADERS], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_stack_machine_includes_no_observer():
    used = {each for file in ENGINE.glob("stacks/*.[ch]") for each in included_by(file)}
    assert {each.parent for each in used if ENGINE in each.parents} == {ENGINE / "stacks"}


def test_the_stack_machines_files_call_one_another_in_no_cycle():
    texts = {each.name: each.read_text() for each in ENGINE.glob("stacks/*.c")}
    defined = re.compile(r"^(?!static|INLINE)\w[^(\n]*?(\w+)\([^;{]*\)\n\{", re.MULTILINE)
    homes = {name: file for file, text in texts.items() for name in defined.findall(text)}
    called = {
        file: {homes.get(name, file) for name in re.findall(r"(\w+)\(", text)} - {file}
        for file, text in texts.items()
    }
    order = list(TopologicalSorter(called).static_order())
    assert order.index("frames.c") < order.index("fibres.c") < order.index("events.c")
