"""Real guests, made of a fetched emulator, a fetched kernel, our initramfs and a payload."""

import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from emutrace.arch import by_name
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.initramfs import write_initramfs
from emutrace.provision.guest_files.kernel_modules import resolve_modules
from emutrace.provision.guest_files.payload import module_entries, plan_payload
from emutrace.provision.kernels import fetch_busybox, fetch_kernel, modules_of
from emutrace.provision.qemu.system import fetched_system_qemu, find_system_qemu
from emutrace.provision.qemu.system_fetch import fetch_system_qemu

MACHINES = {
    "x86_64": ("-M pc -cpu qemu64,+rdrand", "ttyS0"),
    "aarch64": ("-M virt -cpu cortex-a57", "ttyAMA0"),
    "riscv64": ("-M virt", "ttyS0"),
}
INIT = """#!/bin/sh
/bin/busybox --install -s
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /emutrace/modules/*.ko; do [ -e $module ] && insmod $module; done
cpio -idu < /payload 2> /dev/null
cd /work
echo BEGIN
{commands}
echo END
poweroff -f
"""
LIBRARY = '#include <stdexcept>\nvoid fail() { throw std::runtime_error("thrown"); }'
MAIN = """#include <iostream>
#include <thread>
void fail();
int main(int, char **argv) {
    std::thread([&] {
        try { fail(); } catch (std::exception &e) { std::cout << e.what() << argv[1] << "\\n"; }
    }).join();
}"""

pytestmark = pytest.mark.usefixtures("shared_cache")


def boot(payload, commands, kernel_suite, qemu_suite):
    """Give the lines that the shell commands print in the guest."""
    arch = payload.arch
    kernel = fetch_kernel(arch, kernel_suite)
    fetch_system_qemu(qemu_suite)
    qemu = find_system_qemu(arch, fetched_system_qemu(arch, qemu_suite))
    drivers = resolve_modules(modules_of(kernel), ["virtio_pci", "virtio_console"], optional=True)
    with Path("payload").open("wb") as file:
        cpio.write_archive(file, payload.entries)
    with Path("initramfs").open("wb") as file:
        write_initramfs(file, fetch_busybox(arch), INIT.format(commands=commands).encode(), drivers)
        cpio.write_archive(file, {"/payload": cpio.regular_file(Path("payload"))})
    machine, console = MACHINES[arch.name]
    options = (
        f"-accel tcg {machine} -m 256 -nodefaults -nic none -display none -no-reboot "
        "-serial file:console -initrd initramfs -device virtio-serial-pci -device virtserialport"
    )
    append = f"console={console} quiet panic=-1 cryptomgr.notests"
    subprocess.run(
        [*qemu.command, *qemu.options, *options.split(), "-kernel", kernel, "-append", append],
        env={**os.environ, **qemu.environment},
        check=True,
        timeout=120,
    )
    lines = Path("console").read_text(errors="replace").splitlines()
    assert "END" in lines, lines
    return lines[lines.index("BEGIN") + 1 : lines.index("END")]


@pytest.mark.parametrize(
    ("name", "kernel_suite", "qemu_suite"),
    [
        ("x86_64", "bookworm", "bookworm"),
        ("aarch64", "trixie", "trixie"),
        ("riscv64", "trixie", "trixie-backports"),
    ],
)
def test_a_dynamic_cpp_program_runs(name, kernel_suite, qemu_suite):
    arch = by_name(name)
    for folder in ("app/bin", "app/own"):
        Path(folder).mkdir(parents=True)
    for source, flags in (
        (LIBRARY, "-shared -fPIC -o app/own/libown.so"),
        (MAIN, "-o app/bin/main -Lapp/own -lown -Wl,-rpath,$ORIGIN/../own"),
    ):
        compiler = [f"{arch.triplet}-g++", "-xc++", "-", *flags.split()]
        subprocess.run(compiler, input=source, text=True, check=True)
    modules = resolve_modules(modules_of(fetch_kernel(arch, kernel_suite)), ["overlay"])
    payload = plan_payload(["app/bin/main", "!"])
    payload = replace(payload, entries={**payload.entries, **module_entries(modules, arch)})
    commands = f"""{" ".join(payload.argv)}
        insmod /lib/modules/overlay.ko && grep -o overlay /proc/filesystems
        ls /dev | grep -c vport"""
    assert payload.arch is arch
    assert boot(payload, commands, kernel_suite, qemu_suite) == ["thrown!", "overlay", "1"]


def test_scripts_and_copies_leave_busybox_whole(script):
    script("tools/hello", '#!/usr/bin/env bash\necho "$BASH_SUBSHELL $0 $(cat tools/link)"\n')
    script("tools/data", "text").chmod(0o440)
    Path("tools/link").symlink_to("data")
    copies = ["tools", "/usr/bin/sqlite3:/tmp", "/bin/ls:/bin/ls", "/bin/ls:/usr/bin/ls"]
    payload = plan_payload(["hello"], copies=copies)
    commands = f"""{payload.argv[0]}
        /tmp/sqlite3 :memory: 'select 6 * 7'
        /bin/ls --version | head -c 7; echo
        /bin/busybox stat -c %a /tmp tools/data"""
    printed = boot(payload, commands, "trixie", "trixie-backports")
    assert printed == ["0 /work/tools/hello text", "42", "ls (GNU", "1777", "440"]
