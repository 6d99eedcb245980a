"""A kernel's description of its types."""

from emutrace.symbols.kernel.btf import btf_types
from emutrace.symbols.kernel.layouts import LayoutTable
from tests.symbols.kernel.made_up import vmlinux

WATCHED, LONGEST = ("emutrace.symbols.kernel.btf", "emutrace.symbols.kernel.layouts"), 4096


def live_seeds(folder):
    """GCC writes the types in an order that varies."""
    data = vmlinux(folder, "-gbtf").read_bytes()
    yield data[data.index(b"\x9f\xeb\x01\0") :][:1024]


def check(data):
    if types := btf_types(data):
        table = LayoutTable(LayoutTable.pack(types))
        for path in ("comm", "usage.counter", "grid", "missing"):
            assert min(table.offset_of("task_struct", path) or [0]) >= 0
        table.size_of("task_struct"), table.enumerators("state")
