"""The options of `emutrace run`, and its refusals."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace import arch
from emutrace.provision.qemu.search import find_qemu
from tests.support import calls, cli


@pytest.fixture
def program(build):
    return build("fib.c", "aarch64", "-O1", "-static")


def files():
    return {str(each): each.read_bytes() for each in Path().rglob("*") if each.is_file()}


def test_summary(invoke, program):
    status, out, errors = invoke("run", program)
    assert (status, out) == (0, "610\n")
    assert errors.startswith(f"emutrace: {program} exited with status 0\n")
    assert "1,973  fib  (fib)\n" in errors
    assert errors.endswith("view it with: emutrace view trace.pftrace\n")


@pytest.mark.parametrize("alias", ["aarch64", "arm64", "ARM64", "linux/arm64"])
def test_dry_run_prints_a_command_and_writes_nothing(invoke, program, alias):
    status, out, errors = invoke("run", "--arch", alias, "--dry-run", program, "a b")
    words = shlex.split(out)
    assert (status, errors, files()) == (0, "", {})
    qemu = list(find_qemu(arch.by_name("aarch64")).command)
    assert words[: len(qemu)] == qemu and words[-2:] == [str(program), "a b"]


@pytest.mark.parametrize(
    ("given", "stem"),
    [
        *((name, "a") for name in ("a", "a.emutrace", "a.pftrace")),
        ("a.1", "a.1"),
        ("folder/", "folder/trace"),
        (".", "trace"),
    ],
)
def test_output_names(invoke, program, given, stem):
    Path("folder").mkdir()
    assert invoke("run", "-q", "-o", given, program) == (0, "610\n", "")
    assert set(files()) == {f"{stem}.emutrace", f"{stem}.pftrace"}


@pytest.mark.parametrize("name", ["a b,c=d é日本", "-dash\udcff"])
def test_awkward_paths(build, name):
    folder = Path(name).absolute()
    shutil.copytree("/usr/aarch64-linux-gnu/lib", folder / "lib", ignore=only_the_c_library)
    shutil.copy(build("fib.c", "aarch64", "-O1"), folder / name)
    done = cli("run", "--sysroot", folder, "-o", folder / name, "--", f"{name}/{name}")
    assert (done.returncode, done.stdout) == (0, "610\n")
    assert calls(emutrace.open(folder / f"{name}.emutrace"))["fib"] == 1973
    assert cli("info", folder / f"{name}.emutrace").returncode == 0


def only_the_c_library(_, names):
    return [name for name in names if not name.startswith(("ld-", "libc.so."))]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("./missing", 127, "no such file"),
        ("no-such-command", 127, "command not found"),
        ("./loaderless", 127, "loader /no/loader"),
        ("./text", 126, "neither an ELF program"),
        ("./folder", 126, "is a folder"),
        ("./half", 126, "truncated"),
        ("--arch riscv64 ./fib", 125, "is for aarch64, not riscv64"),
        ("--arch vax ./fib", 125, "unknown architecture"),
        ("--qemu /bin/true ./fib", 125, "did not load the plugin"),
        ("--qemu RISCV_QEMU ./fib", 125, "is not a qemu-aarch64"),
        ("--qemu ./missing ./fib", 125, "no executable file"),
        ("--sysroot missing ./fib", 125, "not a folder"),
        ("--debug-dir missing ./fib", 125, "not a folder"),
        ("-o missing/trace ./fib", 125, "cannot write missing/trace.emutrace"),
        ("-o /proc/trace ./fib", 125, "cannot write"),
        ("-o folder ./fib", 125, "cannot write folder.pftrace (it is a folder)"),
        ("-o loop ./fib", 125, "cannot write loop.emutrace"),
        (f"-o {'long' * 80} ./fib", 125, "cannot write"),
        ("--last 0 ./fib", 125, "at least 1"),
        ("--last 1.5 ./fib", 125, "not a count"),
        ("--last -5k ./fib", 125, "not a count"),
        ("--timeout 0 ./fib", 125, "above 0"),
        ("--timeout nan ./fib", 125, "above 0"),
        ("--start-at '' ./fib", 125, "name of a function"),
        ("--nonsense ./fib", 125, "No such option"),
        ("", 125, "Missing argument"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(invoke, build, program, arguments, status, words):
    shutil.copy(program, "fib")
    shutil.copy(build("fib.c", "aarch64", "-Wl,-I/no/loader"), "loaderless")
    for name, content in {"text": b"text\n", "half": program.read_bytes()[:100]}.items():
        Path(name).write_bytes(content)
        Path(name).chmod(0o755)
    for name in ("folder", "folder.pftrace"):
        Path(name).mkdir()
    for name in ("trace.emutrace", "trace.pftrace", "folder.emutrace"):
        Path(name).write_text("earlier")
    Path("loop.emutrace").symlink_to("loop.emutrace")
    before = files()
    other = shlex.quote(str(find_qemu(arch.by_name("riscv64")).path))
    got, out, errors = invoke("run", *shlex.split(arguments.replace("RISCV_QEMU", other)))
    assert (got, out, errors.count("\n"), files()) == (status, "", 1, before)
    assert errors.startswith("emutrace: ") and words in errors


def test_qemu_that_fails_to_start_the_guest(program, monkeypatch):
    Path("trace.emutrace").write_text("earlier")
    monkeypatch.setenv("QEMU_CPU", "no-such-cpu")
    done = cli("run", program)
    assert (done.returncode, files()) == (125, {"trace.emutrace": b"earlier"})
    assert "ran one instruction" in done.stderr.splitlines()[-1]


def test_guest_text_stays_text(build, invoke):
    name = "\033[31mprogram"
    rename = ["--redefine-sym", "renamed=\033[31mfunction"]
    subprocess.run(["objcopy", *rename, build("process/escapes.c"), name], check=True)
    outputs = [invoke("run", f"./{name}", "\033[31m")[2]]
    for command in ("info", "report -n0", "report --tree --min-percent 0", "stack", "syscalls -k"):
        outputs += [invoke(*command.split(), "trace.emutrace")[1]]
    outputs += [invoke("report", "--callers", "31mfunction", "trace.emutrace")[2]]
    for text in outputs:
        assert "[31m" in text and text.replace("\n", "").isprintable()
    for command in ("info", "report", "stack", "syscalls"):
        text = invoke(command, "--json", "trace.emutrace")[1]
        assert "\\u001b[31m" in text and text.replace("\n", "").isprintable()
    assert invoke("export", "trace.emutrace")[0] == 0
