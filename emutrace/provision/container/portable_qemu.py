"""Copying a QEMU, so that it runs under another root and uses none of that root's files."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from emutrace.base import native
from emutrace.base.errors import EmutraceError
from emutrace.provision.qemu.search import PATIENCE_SECONDS, Qemu
from emutrace.symbols.elf import DamagedElf, linkage_of

UNWINDER = "libgcc_s.so.1"  # The C library opens it only when a thread exits.
LISTED = re.compile(r"^\t(?:(\S+) => )?(/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
# No option stops glibc's loader from reading this file, so our copy of it gets an empty name.
PRELOAD_LIST = b"/etc/ld.so.preload\0"


@dataclass(frozen=True)
class PortableQemu(Qemu):
    """Its paths are those under the other root, so it can't be called from here."""

    plugin: str = ""

    def plugin_option(self, **arguments: str) -> str:
        return super().plugin_option(**arguments, file=self.plugin)


def copy_qemu(qemu: Qemu, folder: Path, seen_as: str) -> PortableQemu:
    """Fill a new folder, which has the name `seen_as` under the other root."""
    loader, libraries = _dependencies(qemu)
    folder.mkdir()
    for name, source in libraries.items():
        shutil.copyfile(source, folder / name)
    for source in (qemu.path, native.PLUGIN):
        shutil.copyfile(source, folder / source.name)
    copy = folder / "ld.so"
    copy.write_bytes(loader.read_bytes().replace(PRELOAD_LIST, bytes(len(PRELOAD_LIST))))
    for each in (folder, *folder.iterdir()):  # The guest may become another user.
        each.chmod(0o755)
    # musl's loader has no cache.
    options = ["--library-path", seen_as, *([] if "musl" in loader.name else ["--inhibit-cache"])]
    command = (f"{seen_as}/{copy.name}", *options, f"{seen_as}/{qemu.path.name}")
    return PortableQemu(command, qemu.api, plugin=f"{seen_as}/{native.PLUGIN.name}")


def _dependencies(qemu: Qemu) -> tuple[Path, dict[str, Path]]:
    """Have QEMU's own loader list what it would load, as ldd does."""
    try:
        named = linkage_of(qemu.path).loader or ""
    except DamagedElf:
        raise EmutraceError(
            f"{qemu.path} is a script, which can't run in an image: give the emulator with --qemu"
        ) from None
    loader, *options = qemu.command[:-1] or (named,)
    opened_later = " ".join((*linkage_of(native.PLUGIN).needed, UNWINDER))
    listing = subprocess.run(
        [loader, *options, "--list", qemu.path.resolve()],
        env={**os.environ, "LD_PRELOAD": opened_later},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE_SECONDS,
    )
    rows = LISTED.findall(os.fsdecode(listing.stdout))
    if listing.returncode or not rows:
        raise EmutraceError(f"{loader} can't list the libraries of {qemu.path}: try another --qemu")
    libraries = {Path(name or path).name: Path(path) for name, path in rows}
    libraries.pop(Path(named).name, None)
    return Path(loader), libraries
