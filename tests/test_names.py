"""A class's name stands for one concept."""

import ast
from collections import Counter
from pathlib import Path

import emutrace

PACKAGE = Path(emutrace.__file__).parent
# One is generated from the C. The other extends lower layers' results under their own names.
EXEMPT = {PACKAGE / "base/c.py", PACKAGE / "results.py"}


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name.lstrip("_")
        for path in set(PACKAGE.rglob("*.py")) - EXEMPT
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
