import os
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from emutrace.arch import ALL, by_name
from emutrace.base.errors import EmutraceError, ProgramNotFound, ProgramNotRunnable
from emutrace.provision.program import find_program

AARCH64 = by_name("aarch64")
PRINT_ARGV = """
#include <stdio.h>
int main(int count, char **argv) { while (*argv) puts(*argv++); return 0; }
"""


@pytest.mark.parametrize("arch", ALL, ids=lambda arch: arch.name)
def test_header_agrees_with_pyelftools(arch, compile_c):
    path = compile_c(arch, "hello")
    program = find_program(["./hello", "a b"], arch.debian)
    with path.open("rb") as file:
        elf = ELFFile(file)
        [loader] = elf.iter_segments("PT_INTERP")
        [dynamic] = elf.iter_segments("PT_DYNAMIC")
        assert program.loader == loader.get_interp_name()
        assert program.needed == tuple(tag.needed for tag in dynamic.iter_tags("DT_NEEDED"))
    assert (program.arch, program.path, program.spelled) == (arch, path, "./hello")
    assert program.argv == ("./hello", "a b")


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_static_programs_have_no_loader(flag, compile_c):
    assert find_program([str(compile_c(AARCH64, "hello", flag))]).loader is None


@pytest.mark.parametrize("path", ["folder:plain:bin", "bin/", ":bin", "none:{cwd}/bin"])
def test_path_is_searched_as_bash_does(path, tmp_path, monkeypatch):
    bash = shutil.which("bash")
    for folder in ("folder/tool", "plain", "bin"):
        Path(folder).mkdir(parents=True)
    Path("plain/tool").touch()
    for copy in ("bin/tool", "tool"):
        shutil.copy(shutil.which("true"), copy)
    monkeypatch.setenv("PATH", path.format(cwd=tmp_path))
    expected = subprocess.check_output([bash, "-c", "command -v tool"], text=True).strip()
    program = find_program(["tool"])
    assert (program.spelled, program.argv) == (expected, ("tool",))
    assert program.path == tmp_path / expected


@pytest.fixture
def print_argv(compile_c):
    return compile_c(find_program(["true"]).arch, "print", source=PRINT_ARGV)


@pytest.mark.parametrize(
    "line",
    [
        "#!./print\n",
        "#!./print",
        "#! \t./print  one  two \t\nrest",
        "#!./print -w\r\n",
        "#!./print a\0b\n",
        "#!./print " + "x" * 300 + "\n",
    ],
)
def test_scripts_get_the_arguments_that_linux_gives(line, script, print_argv):
    script("job", line)
    program = find_program(["./job", "last"])
    assert program.path == print_argv
    expected = subprocess.check_output(["./job", "last"]).decode()
    assert "\n".join(program.argv) + "\n" == expected


def test_scripts_nest_as_deep_as_linux_allows(script, print_argv):
    script("1", "#!./print\n")
    for level in range(2, 7):
        script(str(level), f"#!./{level - 1} from{level}\n")
    expected = subprocess.check_output(["./5"], text=True).splitlines()
    assert list(find_program(["./5"]).argv) == expected
    with pytest.raises(OSError, match="Too many levels"):
        subprocess.run(["./6"])
    with pytest.raises(ProgramNotRunnable, match="nest more than 5"):
        find_program(["./6"])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("", ProgramNotRunnable, "neither an ELF program nor"),
        ("echo hello\n", ProgramNotRunnable, "neither an ELF program nor"),
        ("\x7fELF\x02", ProgramNotRunnable, "truncated or damaged"),
        ("#!\n", ProgramNotRunnable, "#! line is empty"),
        ("#!/bin/sh\r\n", ProgramNotRunnable, "CRLF"),
        ("#!/usr/bin/env sh\r\n", ProgramNotRunnable, "CRLF"),
        ("#!/no/shell\n", ProgramNotFound, r"/no/shell \(the interpreter of ./job\): no such"),
    ],
)
def test_bad_contents(text, error, message, script):
    script("job", text)
    with pytest.raises(error, match=message):
        find_program(["./job"])


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("", ProgramNotFound, "no program"),
        ("./absent", ProgramNotFound, "no such file"),
        ("absent", ProgramNotFound, "command not found"),
        (".", ProgramNotFound, "command not found"),
        ("my job", ProgramNotFound, "write ./my job"),
        ("./my job", ProgramNotRunnable, "chmod \\+x 'my job'"),
        ("./my job/", ProgramNotRunnable, "Not a directory"),
        ("/usr", ProgramNotRunnable, "is a folder"),
        ("./pipe", ProgramNotRunnable, "not a regular file"),
    ],
)
def test_bad_names(name, error, message):
    shutil.copyfile(shutil.which("true"), "my job")
    os.mkfifo("pipe")
    with pytest.raises(error, match=message):
        find_program([name])


@pytest.mark.parametrize(("flag", "message"), [("-c", "object file"), ("-shared", "library")])
def test_files_with_no_entry(flag, message, compile_c):
    with pytest.raises(ProgramNotRunnable, match=message):
        find_program([str(compile_c(AARCH64, "part", flag))])


def test_half_copied_program(compile_c):
    os.truncate(compile_c(AARCH64, "hello", "-static"), 100_000)
    with pytest.raises(ProgramNotRunnable, match="truncated"):
        find_program(["./hello"])


def test_wrong_arch(compile_c):
    compile_c(AARCH64, "hello")
    with pytest.raises(EmutraceError, match="is for aarch64, not riscv64"):
        find_program(["./hello"], "rv64")


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-mbig-endian", "64-bit big-endian AARCH64"), ("-mabi=ilp32", "32-bit little-endian")],
)
def test_unsupported_machine(flags, message, compile_c):
    compile_c(AARCH64, "odd", flags, "-nostdlib", "-static", source="void _start(void) {}")
    with pytest.raises(ProgramNotRunnable, match=message):
        find_program(["./odd"])


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(damage=st.dictionaries(st.integers(4, 800), st.integers(0, 255), min_size=1, max_size=30))
def test_damaged_headers_give_an_answer_or_a_remedy(damage, script):
    data = bytearray(Path(shutil.which("true")).read_bytes())
    for offset, value in damage.items():
        data[offset] = value
    script("damaged", "").write_bytes(data)
    try:
        assert find_program(["./damaged"]).arch in ALL
    except ProgramNotRunnable as error:
        assert str(error).startswith("./damaged is ")
