"""Modules that come and go in made-up memory, with the structures of real kernels."""

import random
import struct

import pytest

from emutrace.symbols import FunctionSymbol
from emutrace.symbols.kernel import ModuleFinder

SLIDE = 0x20_0000
STRUCT, TEXT, INIT, TABLE = (0xFFFF_FFFF_C000_0000 + 0x1000 * n for n in (0, 2, 4, 6))
ARM_PLT = struct.pack("<3I", 0x90000010, 0x91000210, 0xD61F0200)


class FakeGuest:
    def __init__(self, kernel):
        self.kernel, self.head = kernel, kernel.address_of("modules") + SLIDE
        self.memory = bytearray(0x7000)
        self.first = self.head

    def read(self, address, size):
        if address == self.head:
            return struct.pack("<Q", self.first)
        at = address - STRUCT
        return bytes(self.memory[at : at + size]) if 0 <= at <= len(self.memory) - size else None

    def write(self, address, data):
        self.memory[address - STRUCT : address - STRUCT + len(data)] = data

    def set(self, path, value, kind="module", address=STRUCT):
        offset, size = self.kernel.offset_of(kind, path)
        data = value if isinstance(value, bytes) else value.to_bytes(size, "little")
        self.write(address + offset, data.ljust(size, b"\0"))

    def set_code(self, is_init, base, size):
        if regions := self.kernel.offset_of("module", "mem"):
            numbers = {name: n for n, name in self.kernel.enumerators("mod_mem_type").items()}
            number = numbers["MOD_INIT_TEXT" if is_init else "MOD_TEXT"]
            region = STRUCT + regions[0] + number * self.kernel.size_of("module_memory")
            self.set("base", base, "module_memory", region)
            self.set("size", size, "module_memory", region)
        else:
            layout = "init_layout" if is_init else "core_layout"
            self.set(f"{layout}.base", base)
            self.set(f"{layout}.text_size", size)

    def load(self, name):
        self.first = STRUCT + self.kernel.offset_of("module", "list")[0]
        for path, value in {"list.next": self.head, "list.prev": self.head, "name": name}.items():
            self.set(path, value)
        self.set_code(False, TEXT, 0x1000)
        self.set_code(True, INIT, 0x1000)
        self.set("kallsyms", TABLE)
        names = b"\0work\0setup\0"
        strings = TABLE + 0x1000 - len(names)  # Nothing is mapped behind them.
        for path, value in {"symtab": TABLE + 64, "num_symtab": 2, "strtab": strings}.items():
            self.set(path, value, "mod_kallsyms", TABLE)
        rows = (struct.pack("<IBBHQQ", at, 2, 0, 1, a, 32) for at, a in ((1, TEXT), (6, INIT)))
        self.write(TABLE + 64, b"".join(rows))
        self.write(strings, names)

    def unload(self):
        self.first = self.head
        self.set("list.prev", 0xDEAD_0000_0000_0122)


@pytest.fixture(params=["bookworm", "trixie"])
def guest(request, kernel_of):
    guest = FakeGuest(kernel_of("x86_64", request.param))
    guest.load(b"first")
    return guest


def test_a_modules_life(guest):
    finder = ModuleFinder(guest.kernel, SLIDE)
    module = finder.at(INIT + 4, guest.read)
    assert (module.name, module.base) == ("first", TEXT)
    assert module.function_at(INIT + 4) == (FunctionSymbol("setup", INIT), INIT + 32)
    assert module.function_at(TEXT) == (FunctionSymbol("work", TEXT), TEXT + 32)
    assert module.function_at(TEXT + 32)[0] is None

    guest.set_code(True, 0, 0)
    assert finder.at(INIT + 4, guest.read) is None
    assert finder.at(TEXT, guest.read) is module

    guest.load(b"second")
    assert finder.at(TEXT, guest.read).name == "second"
    guest.unload()
    assert finder.at(TEXT, guest.read) is None


def test_a_plt_entry_is_a_stub(kernel_of):
    guest = FakeGuest(kernel_of("aarch64", "trixie"))
    guest.load(b"far")
    guest.write(TEXT + 8, ARM_PLT)
    guest.write(TEXT + 64, ARM_PLT)
    module = ModuleFinder(guest.kernel, SLIDE).at(TEXT, guest.read)
    assert [module.function_at(TEXT + at)[0].stub for at in (8, 64, 72)] == [False, True, True]


def test_a_list_that_loops_ends(guest):
    guest.set("list.next", guest.first)
    assert ModuleFinder(guest.kernel, SLIDE).at(TABLE, guest.read) is None


def test_a_module_without_readable_symbols_keeps_its_name(guest):
    guest.set("num_symtab", 0xFFFF_FFFF, "mod_kallsyms", TABLE)
    module = ModuleFinder(guest.kernel, SLIDE).at(TEXT, guest.read)
    assert (module.name, module.function_at(TEXT)[0]) == ("first", None)


def test_damaged_memory_causes_no_wild_reads(guest):
    def read(address, size):
        assert 0 < size <= 1 << 27 and 1 << 63 <= address <= 2**64 - size
        return guest.read(address, size)

    dice, whole = random.Random(1), bytes(guest.memory)
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(300):
        guest.memory[:] = whole
        for at in dice.sample(used, 3):
            guest.memory[at : at + 2] = dice.choice([b"\xff\xff", dice.randbytes(2)])
        module = ModuleFinder(guest.kernel, SLIDE).at(TEXT, read)
        assert module is None or module.function_at(TEXT)[1] > TEXT
