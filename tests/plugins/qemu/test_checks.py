"""A step outside QEMU's API that fails its check gives an error or a remark, not a wrong trace."""

import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

import emutrace
from emutrace import arch
from emutrace.base import native
from emutrace.capture import guest_table
from emutrace.provision.qemu.search import find_qemu
from tests.support import CHECKOUT, calls
from tests.support.machines import system_qemu
from tests.vm.test_own_qemu import bare_metal

PLUGINS = CHECKOUT / "plugins"


@pytest.fixture
def hide(monkeypatch, tmp_path):
    """Have the plugin misspell one of QEMU's symbols, as if QEMU lacked it."""

    def misspell(name):
        content = bytearray(native.PLUGIN.read_bytes())
        with native.PLUGIN.open("rb") as file:
            constants = ELFFile(file).get_section_by_name(".rodata")
            at = constants["sh_offset"] + constants.data().index(f"{name}\0".encode())
        content[at] = ord("?")
        (tmp_path / "plugin.so").write_bytes(content)
        monkeypatch.setattr(native, "PLUGIN", tmp_path / "plugin.so")

    return misspell


@pytest.mark.parametrize(
    ("symbol", "reason"),
    [
        ("getauxval", "takes no open file"),
        ("g_strdup", "does not take the guest's environment"),
        ("mmap64", "loads programs unseen"),
    ],
)
def test_what_a_recording_needs_ends_the_run(build, hide, capfd, symbol, reason):
    hide(symbol)
    with pytest.raises(emutrace.EmutraceError):
        emutrace.run([build("fib.c")], export=False)
    said = f"emutrace: this QEMU {reason}: name another with --qemu, or update emutrace\n"
    assert capfd.readouterr() == ("", said)


def test_registers_in_another_order_end_the_run_at_its_first_syscall(build, monkeypatch, capfd):
    def describe_wrongly(guest, table, describe=guest_table.describe_abi):
        describe(guest, table)
        table.argument_registers[0] = 0

    monkeypatch.setattr(guest_table, "describe_abi", describe_wrongly)
    assert emutrace.run([build("fib.c")], export=False).outcome.exit_status == 125
    assert "keeps the guest's registers in an unknown order" in capfd.readouterr().err


def test_without_signals_the_stacks_are_not_called_exact(build, hide):
    hide("sigprocmask")
    recording = emutrace.run([build("fib.c")], export=False)
    assert not recording.overview.exact_stacks and calls(recording)["fib"] == 1973


def test_a_missing_repair_is_named(build, hide):
    hide("__assert_fail")
    outcome = emutrace.run([build("fib.c")], export=False).outcome
    assert outcome.refused_by_qemu == ("what emutrace needs to repair crashes",)


def test_a_machine_that_hides_its_traps(build, hide, capfd):
    program, board = bare_metal(build, "riscv64")
    hide("pthread_mutex_unlock")
    with pytest.raises(emutrace.EmutraceError):
        emutrace.qemu([system_qemu("riscv64"), *board, "-kernel", program], export=False)
    assert "this QEMU hides its traps" in capfd.readouterr().err


def test_the_plugin_itself_refuses_a_newer_api(build, build_plugin):
    plugin = build_plugin("newer_api", f'-DPLUGIN="{native.PLUGIN}"')
    command = [*find_qemu(arch.by_name("x86_64")).command, "-plugin", plugin, build("fib.c")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (125, "")
    assert re.fullmatch(r"emutrace: .*version 8 of the plugin API.*--qemu.*\n", done.stderr)


def test_the_registers_are_found_though_every_function_uses_rbp(build, tmp_path, monkeypatch):
    flags = ("-w", "-shared", "-fPIC", "-fvisibility=hidden", "-D_GNU_SOURCE", f"-I{PLUGINS}")
    subprocess.run(["gcc", "-O0", *flags, *PLUGINS.rglob("*.c"), "-o", "own.so"], check=True)
    monkeypatch.setattr(native, "PLUGIN", tmp_path / "own.so")
    threads = emutrace.run([build("repairs/threads.c", "x86_64", "-static", "-O1")], export=False)
    assert threads.outcome.exit_status == 0 and threads.overview.exact_stacks
    program, board = bare_metal(build, "riscv64")
    qemu = [system_qemu("riscv64"), *board, "-icount", "shift=0", "-kernel", program]
    assert calls(emutrace.qemu(qemu, export=False))["on_timer"] == 3


def test_no_other_folder_steps_outside_the_api():
    inside = re.compile(r"private\.h|dlsym|guest_base|pc_offset|insn_haddr|\*\)self\.registers")
    others = [each for each in PLUGINS.rglob("*.[ch]") if each.parent != PLUGINS / "qemu"]
    assert others and not [each for each in others if inside.search(each.read_text())]
    for each in (PLUGINS / "qemu").iterdir():
        assert not re.search(r'#include "(common|user|system)/', each.read_text()), each
