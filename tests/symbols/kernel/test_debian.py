"""Real kernels, checked against what Linux promises and what the booted kernel says itself."""

from contextlib import closing

import pytest

from emutrace.symbols.elf import Elf, c_string
from emutrace.symbols.kernel import ModuleFinder
from emutrace.symbols.symbol_rows import dynamic_symbols
from tests.symbols.kernel.guest import DEBIAN_KERNELS, MODULE, booted

MACHINES = {"x86_64": 62, "aarch64": 183, "riscv64": 243}
REGISTERS = {"x86_64": ("ip", 128), "aarch64": ("pc", 256), "riscv64": ("epc", 0)}


@pytest.mark.parametrize(("name", "suite"), DEBIAN_KERNELS)
def test_what_the_file_tells(debian, kernel_of, name, suite):
    kernel, image = kernel_of(name, suite), debian[name, suite]
    assert (kernel.machine, kernel.release) == (MACHINES[name], image.name.partition("-")[2])
    assert kernel.has_symbols and kernel.has_types and not kernel.has_sources
    assert kernel.bootable() == image
    for function in ("vfs_read", "start_kernel"):
        assert kernel.function_at(kernel.address_of(function) + 8)[0].name == function
        assert kernel.address_of(function) in range(*kernel.text)
    assert kernel.function_at(kernel.address_of("init_task"))[0] is None

    register, offset = REGISTERS[name]
    assert kernel.offset_of("pt_regs", register) == (offset, 8)
    assert kernel.offset_of("io_uring_sqe", "addr") == (16, 8)
    assert kernel.offset_of("io_kiocb", "cqe.user_data")[1] == 8
    assert kernel.size_of("io_uring_sqe") == 64
    assert kernel.enumerators("io_uring_op")[22] == "IORING_OP_READ"

    with closing(Elf.open(kernel.vdso())) as vdso:
        rows, names = dynamic_symbols(vdso)
        assert any(c_string(names, at).endswith(b"_clock_gettime") for at in rows["name"].tolist())
        assert vdso.word == 8
        assert len(kernel.build_id) == 40 and kernel.build_id != vdso.build_id


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_x86_glue_is_no_frame(kernel_of, suite):
    kernel = kernel_of("x86_64", suite)
    glue = ["__fentry__", "__x86_return_thunk", "srso_return_thunk", "retbleed_untrain_ret"]
    addresses = [*map(kernel.address_of, glue), kernel.address_of("__x86_indirect_thunk_r11")]
    addresses += kernel.functions_starting("__SCT__").values()
    assert len(addresses) > 100
    assert all(kernel.function_at(address)[0].stub for address in addresses)
    assert kernel.function_at(kernel.address_of("__x64_sys_getpid"))[0].name == "__x64_sys_getpid"


@pytest.mark.parametrize(
    ("name", "suite"), [("x86_64", "trixie"), ("aarch64", "bookworm"), ("riscv64", "trixie")]
)
def test_a_running_kernel_agrees(debian, kernel_of, tmp_path, name, suite):
    kernel = kernel_of(name, suite)
    with booted(name, debian[name, suite], debian[name], tmp_path) as guest:
        core = {symbol: address for address, _, symbol, in_module in guest.symbols if not in_module}
        assert len(core) == 3
        (slide,) = {(address - kernel.address_of(s)) % 2**64 for s, address in core.items()}

        places = range(core["vfs_read"], core["vfs_read"] + 960, 24)
        assert {kernel.slide_of(at, guest.read(at, 24)) for at in places} - {None} == {slide}
        comm, size = kernel.offset_of("task_struct", "comm")
        task = (kernel.address_of("init_task") + slide) % 2**64
        assert guest.read(task + comm, size).startswith(b"swapper/0\0")

        finder = ModuleFinder(kernel, slide)
        functions = {
            symbol: address
            for address, kind, symbol, _ in guest.symbols
            if kind == "t" and symbol.startswith("dummy_")
        }
        module = finder.at(functions["dummy_xmit"], guest.read)
        assert module.name == MODULE
        for symbol, address in functions.items():
            assert finder.at(address, guest.read) is module
            assert module.function_at(address)[0].name == symbol
        assert finder.at(core["vfs_read"], guest.read) is None
