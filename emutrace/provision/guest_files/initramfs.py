"""The root file system that a guest boots into. What one run needs comes later, as a payload."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.hosts import hosts_file
from emutrace.provision.guest_files.kernel_modules import KernelModule

INIT, BUSYBOX, SHELL = "/init", "/bin/busybox", "/bin/sh"
MODULES_FOLDER = "/emutrace/modules"
_PLAIN_FOLDERS = (
    *("/bin", "/dev", "/etc", "/proc", "/run", "/sbin", "/sys", "/usr", "/usr/bin", "/usr/sbin"),
    *("/emutrace", MODULES_FOLDER),
)
FOLDERS = {
    **dict.fromkeys(_PLAIN_FOLDERS, cpio.folder()),
    "/root": cpio.folder(0o700),
    "/tmp": cpio.folder(0o1777),
}
PASSWD = b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"
GROUP = b"root:x:0:\nnogroup:x:65534:\n"


def write_initramfs(
    file: IO[bytes], busybox: Path, init: bytes, modules: Sequence[KernelModule]
) -> None:
    """Write it uncompressed. The modules' names sort in the order that they are given in."""
    entries = {
        **FOLDERS,
        INIT: cpio.regular_file(init, 0o755),
        BUSYBOX: cpio.regular_file(busybox, 0o755),
        SHELL: cpio.symlink("busybox"),
        "/dev/console": cpio.character_device(5, 1, 0o600),
        "/dev/null": cpio.character_device(1, 3),
        "/etc/passwd": cpio.regular_file(PASSWD),
        "/etc/group": cpio.regular_file(GROUP),
        "/etc/hosts": cpio.regular_file(hosts_file().encode()),
    }
    digits = max(2, len(str(len(modules))))
    for place, module in enumerate(modules):
        name = f"{MODULES_FOLDER}/{place:0{digits}}-{module.name}.ko"
        entries[name] = cpio.regular_file(module.read())
    cpio.write_archive(file, entries)
