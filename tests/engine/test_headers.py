"""How the C may include itself."""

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
