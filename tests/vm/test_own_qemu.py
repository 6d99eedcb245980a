"""`emutrace qemu`, on command lines that users already have."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import emutrace
from emutrace import arch
from emutrace.provision.guest_files import cpio
from emutrace.provision.kernels import fetch_busybox
from emutrace.vm.tracer import NUDGE_SECONDS
from tests.support import call_trees, calls, cli
from tests.support.faults import eventually, qemu_of, started
from tests.support.machines import kernel_image, paths_to, system_qemu
from tests.support.perfetto import loaded

BOARDS = {
    "riscv64": (
        0x80000000,
        "-mcmodel=medany -mno-relax -march=rv64imac_zicsr -mabi=lp64",
        ("-M", "virt", "-bios", "none"),
    ),
    "aarch64": (0x40100000, "-mgeneral-regs-only", ("-M", "virt", "-cpu", "cortex-a57")),
}
QUIET = ("-nodefaults", "-nic", "none", "-display", "none")
BARE_TREE = (
    """main
  set_up
  wait_for_ticks
"""
    + """    interrupt
      vector
        on_timer
"""
    * 3
    + """  ask_host
  trap
    exception
      vector"""
)


def bare_metal(build, guest, *flags):
    address, flags_of_board, board = BOARDS[guest]
    linking = (
        "-nostdlib",
        "-static",
        "-no-pie",
        "-fno-pie",
        f"-Wl,-Ttext={address:#x},--build-id=none",
    )
    program = build("machine/bare.c", guest, "-O1", *flags_of_board.split(), *linking, *flags)
    return program, (*board, *QUIET, "-semihosting")


@pytest.mark.parametrize("version", [None, "11.1"])
@pytest.mark.parametrize("guest", BOARDS)
def test_bare_metal(build, guest, version):
    program, board = bare_metal(build, guest)
    qemu = (system_qemu(guest, version), *board, "-icount", "shift=0")
    done = cli("qemu", "--timeout", "60", "--symbols", program, "--", *qemu, "-kernel", program)
    assert done.returncode == 0, done.stderr
    recording = emutrace.open("trace.emutrace")
    assert call_trees(recording, set(BARE_TREE.split())) == [BARE_TREE]
    assert recording.stacks()[0].frames[-1].file.endswith("bare.c")
    with loaded("trace.pftrace") as query:
        tracks = "select distinct track.name from slice join track on track.id = track_id"
        assert query(tracks) == [{"name": "vCPU 0"}]


@pytest.mark.parametrize("guest", BOARDS)
def test_a_reset_ends_all_frames(build, guest):
    program, board = bare_metal(build, guest, "-DRESTARTS=2")
    qemu = (system_qemu(guest), *board, "-icount", "shift=0", "-kernel", program)
    done = cli("qemu", "--no-export", "--timeout", "60", "--symbols", program, "--", *qemu)
    assert done.returncode == 0, done.stderr
    recording = emutrace.open("trace.emutrace")
    assert calls(recording)["main"] == 3
    assert [frame.function for frame in recording.stacks()[0].frames][:2] == ["_start", "main"]


def test_firmware_with_no_names_has_a_track_per_vcpu():
    qemu = (system_qemu("x86_64"), *QUIET, "-smp", "2", "-boot", "reboot-timeout=0", "-no-reboot")
    assert cli("qemu", "--", *qemu).returncode == 0
    recording = emutrace.open("trace.emutrace")
    assert [each.name for each in recording.stacks()] == ["vCPU 0", "vCPU 1"]
    assert recording.overview.spaces["firmware"] == recording.overview.instructions > 100_000


def test_a_linux_of_the_users_is_recognized(build):
    busybox = fetch_busybox(arch.by_name("aarch64"))
    Path("root").mkdir()
    Path("root/fib").write_bytes(build("fib.c", "aarch64", "-static", "-O1").read_bytes())
    init = b"#!/busybox sh\n/fib 10\n/busybox poweroff -f\n"
    files = {"/init": init, "/busybox": busybox, "/fib": Path("root/fib")}
    with Path("initrd").open("wb") as file:
        cpio.write_archive(file, {k: cpio.regular_file(v, 0o755) for k, v in files.items()})
    board = (*BOARDS["aarch64"][2], "-nic", "none", "-nographic", "-smp", "2", "-m", "256")
    linux = ("-kernel", kernel_image("aarch64"), "-initrd", "initrd", "-append", "panic=-1")
    command = ("--", system_qemu("aarch64"), *board, *linux, "-no-reboot")
    done = cli("qemu", "--no-export", "--symbols", "root", *command, stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and "Power down" in done.stdout
    recording = emutrace.open("trace.emutrace")
    assert (calls(recording)["fib"], recording.overview.guessed_frames) == (177, 0)
    assert any("start_kernel" in path for path in paths_to(recording, "rest_init"))
    assert ("/fib", "10") in [process.command for process in recording.overview.processes]


def test_a_timeout_shows_where_it_spins(build):
    program, board = bare_metal(build, "riscv64", "-DFOREVER")
    qemu = (system_qemu("riscv64"), *board, "-kernel", program)
    done = cli("qemu", "--timeout", "2", "--last", "10k", "--", *qemu)
    assert done.returncode == 124 and "main at" in done.stderr


def test_a_plugin_of_the_users_is_loaded_too(build):
    """This QEMU takes ours only if it is told the API's version."""
    program, board = bare_metal(build, "riscv64")
    theirs = build("machine/plugin.c", "x86_64", "-shared", "-fPIC", "-DAPI=7")
    qemu = (system_qemu("riscv64", "11.1"), *board, "-plugin", theirs, "-kernel", program)
    done = cli("qemu", "--no-export", "--timeout", "60", "--", *qemu)
    assert (done.returncode, done.stdout) == (0, "the other plugin\n"), done.stderr


@pytest.mark.parametrize("serial", [(), ("-serial", "null"), ("-serial", "mon:stdio")])
def test_the_terminal_keeps_its_monitor(serial):
    qemu = (system_qemu("riscv64"), "-M", "virt", "-bios", "none", "-nic", "none", "-S")
    keys = "quit\n" if "null" in serial else "\x01cquit\n"
    done = cli(
        "qemu", "--paused", "--timeout", "60", "--", *qemu, "-nographic", *serial, input=keys
    )
    assert done.returncode == 0 and "(qemu)" in done.stdout


def test_kvm_may_be_a_second_choice():
    done = cli("qemu", "--dry-run", "--", "qemu-system-x86_64", "-accel", "tcg", "-accel", "kvm")
    assert done.returncode == 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--", "qemu-system-x86_64", "-enable-kvm"), "drop KVM"),
        (("--", "qemu-system-x86_64", "-M", "q35,accel=kvm"), "drop KVM"),
        (("--", "qemu-system-x86_64", "-accel", "mshv"), "drop MSHV"),
        (("--", "qemu-kvm"), "give -accel tcg"),
        (("--", "qemu-system-x86_64", "-daemonize"), "drop -daemonize"),
        (("--", "qemu-system-x86_64", "-frobnicate"), "ended before it ran anything"),
        (("--", "qemu-aarch64"), "user-mode emulator"),
        (("--", "no-such-qemu"), "no executable file"),
        (("--symbols", "/etc/passwd", "--", "qemu-system-x86_64"), "correct --symbols"),
    ],
)
def test_bad_input(words, said):
    done = cli("qemu", *words)
    assert done.returncode == 125 and said in done.stderr.splitlines()[-1]
    assert not Path("trace.emutrace").exists()


def test_ctl_leaves_a_machine_paused_that_was_started_so():
    """It has sent no event about that."""
    qemu = (system_qemu("riscv64"), "-M", "virt", "-bios", "none", *QUIET, "-S")
    with started("qemu", "--no-export", "--paused", "--", *qemu) as process:
        assert eventually(lambda: cli("ctl", "start").returncode == 0)
        time.sleep(2 * NUDGE_SECONDS)
        status = json.loads(cli("ctl", "--json", "status").stdout)
        os.kill(qemu_of(process), signal.SIGTERM)
        process.communicate()
    assert (status["guest_running"], status["instructions"]) == (False, 0)


def test_an_idle_qemu_is_woken_and_takes_no_harm(build):
    """QEMU may otherwise wait for ever in its clean-up. Stopped, it keeps the signal."""
    program, board = bare_metal(build, "aarch64")
    command = (system_qemu("aarch64"), *board, "-S", "-kernel", program)
    with started("qemu", "--no-export", "--", *command) as process:
        assert eventually(lambda: has_wake_signal(process, "SigCgt"))
        os.kill(qemu_of(process), signal.SIGSTOP)
        assert eventually(lambda: has_wake_signal(process, "ShdPnd"))
        os.kill(qemu_of(process), signal.SIGCONT)
        assert eventually(lambda: not has_wake_signal(process, "ShdPnd"))
        assert has_wake_signal(process, "SigCgt")
        os.kill(qemu_of(process), signal.SIGKILL)


def has_wake_signal(process, field):
    try:
        status = Path(f"/proc/{qemu_of(process)}/status").read_text()
    except (OSError, ValueError):  # QEMU has not started.
        return False
    return int(status.partition(f"{field}:")[2].split()[0], 16) >> signal.SIGURG - 1 & 1
