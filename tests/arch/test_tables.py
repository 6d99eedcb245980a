"""Every table about an architecture lives in its module."""

import ast
import re
from pathlib import Path

import emutrace
from emutrace import arch

PACKAGE = Path(emutrace.__file__).parent
NAMES = {name for a in arch.ALL for name in (a.name, *a.aliases, a.debian, a.docker, a.triplet)}
MODULES = {f"emutrace.arch.{each.name}" for each in arch.ALL}
# A bzImage is x86's own format.
ALLOWED = {"symbols/kernel/formats.py": {"emutrace.arch.i386", "emutrace.arch.x86_64"}}


def mentions(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in NAMES:
            yield node.value
        elif isinstance(node, ast.ImportFrom):
            yield from MODULES & {node.module, *(f"{node.module}.{n.name}" for n in node.names)}
        elif isinstance(node, ast.Compare):
            yield from re.findall(r"machine [!=]= \d+", ast.unparse(node))


def test_no_other_module_singles_out_an_architecture():
    found = {
        str(path.relative_to(PACKAGE)): names
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "arch" and (names := set(mentions(path.read_text())))
    }
    assert found == ALLOWED
