"""Boots a kernel that loads a module, and reads the guest's memory through QMP."""

import json
import subprocess
import time
from contextlib import contextmanager

from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.kernel_modules import resolve_modules
from emutrace.provision.kernels import modules_of

DEBIAN_KERNELS = [
    ("x86_64", "bookworm"),
    ("x86_64", "trixie"),
    ("aarch64", "bookworm"),  # Its kallsyms has no variables.
    ("aarch64", "trixie"),
    ("riscv64", "trixie"),
]
MACHINES = {
    "x86_64": ("-M pc -cpu qemu64,+rdrand", "ttyS0"),
    "aarch64": ("-M virt -cpu cortex-a57", "ttyAMA0"),
    "riscv64": ("-M virt", "ttyS0"),
}
MODULE = "dummy"
INIT = rb"""#!/busybox sh
/busybox mount -t proc proc /proc
/busybox insmod /module.ko
/busybox grep -E ' (vfs_read|schedule|start_kernel)$|\[dummy\]' /proc/kallsyms
echo listed
/busybox sleep 600
"""


class Guest:
    def __init__(self, qemu, folder):
        self._qemu, self._dump = qemu, folder / "memory"
        self.symbols = []  # Address, type, name and module, from /proc/kallsyms.

    def ask(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._qemu.stdin)
        self._qemu.stdin.flush()
        answers = map(json.loads, self._qemu.stdout)
        return next(answer for answer in answers if {"return", "error"} & set(answer))

    def read(self, address, size):
        place = {"filename": str(self._dump), "size": size}
        answer = self.ask("memsave", val=address - (1 << 64), **place)
        if "error" in answer:  # Later QEMUs take the address without a sign.
            answer = self.ask("memsave", val=address, **place)
        return None if "error" in answer else self._dump.read_bytes()


@contextmanager
def booted(name, image, busybox, folder):
    """Stopped while idle, with the kernel moved by KASLR where QEMU provides a seed."""
    (module,) = resolve_modules(modules_of(image), [MODULE])
    files = {"/init": INIT, "/busybox": busybox, "/module.ko": module.read()}
    entries = {path: cpio.regular_file(content, 0o755) for path, content in files.items()}
    with (folder / "initrd").open("wb") as initrd:
        cpio.write_archive(initrd, {**entries, "/proc": cpio.folder()})
    machine, terminal = MACHINES[name]
    console = folder / "console"
    console.touch()
    command = [
        *f"qemu-system-{name} {machine} -m 256 -nodefaults -nic none -display none".split(),
        *("-no-reboot", "-qmp", "stdio", "-serial", f"file:{console}"),
        *("-kernel", image, "-initrd", folder / "initrd"),
        *("-append", f"console={terminal} quiet panic=-1 cryptomgr.notests mitigations=off kpti=0"),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as qemu:
        try:
            deadline = time.monotonic() + 180
            while "listed" not in (log := console.read_text(errors="replace")):
                assert qemu.poll() is None and time.monotonic() < deadline, log
                time.sleep(0.05)
            guest = Guest(qemu, folder)
            guest.ask("qmp_capabilities")
            time.sleep(0.2)
            guest.ask("stop")
            rows = (line.split() for line in log.splitlines() if line.startswith("ffff"))
            guest.symbols = [(int(row[0], 16), *row[1:3], len(row) > 3) for row in rows]
            yield guest
        finally:
            qemu.kill()
