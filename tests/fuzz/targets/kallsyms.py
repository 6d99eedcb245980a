"""A kernel's table of names. An input is what follows the kernel's code."""

from emutrace.symbols.kernel.kallsyms import kallsyms_in
from emutrace.symbols.kernel.memory import KernelMemory
from tests.fuzz import mutations
from tests.symbols.kernel.made_up import BASE, TABLES, image

WATCHED, LONGEST = ("emutrace.symbols.kernel.kallsyms",), 1 << 15
SHORT_NAMES = [(16 * n, f"t{n % 10}") for n in range(1100)]


def seeds(folder):
    for layout in ("5.10", "6.2", "6.4", "7.0"):
        yield image(layout)[TABLES:]
        yield image(layout, SHORT_NAMES)[TABLES:]


def check(data):
    addresses = [each.address for each in kallsyms_in(KernelMemory(BASE, bytes(TABLES) + data))]
    assert addresses == sorted(addresses)


def mutate(data, dice):
    return mutations.changed_bytes(data, dice)
