"""Fetching a QEMU and sysroots into the user's cache, without root."""

import re
import sys
from collections.abc import Callable, Iterable, Set
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base import cache
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, printable
from emutrace.provision import remedies, trees
from emutrace.provision.debian import Unpacker
from emutrace.provision.relocate import relocate

Filler = Callable[[Unpacker, Path], Iterable[str]]

# The last release whose qemu-user is linked dynamically, as loading a plugin requires.
QEMU_SUITE = "bookworm"
# The first with riscv64. A newer C library also runs the programs built against older ones.
SYSROOT_SUITE = "trixie"
SYSROOT_PACKAGES = ("libc6", "libstdc++6")
PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")


def to_stderr(step: str) -> None:
    print(f"emutrace: {printable(step)}", file=sys.stderr)


def fetch_qemu(remark: Remark = to_stderr) -> Path:
    """Fetch the user-mode emulators of all architectures, and give the root of their tree."""
    tree = trees.qemu_tree()
    _complete(tree, QEMU_SUITE, None, {"qemu-user"}, remedies.for_qemu(), remark)
    return tree


def fetch_sysroot(arch: Arch, packages: Iterable[str] = (), remark: Remark = to_stderr) -> Path:
    """Fetch the C and C++ libraries and these Debian packages. Earlier packages stay."""
    wanted = {*SYSROOT_PACKAGES, *packages}
    for name in wanted:
        if not PACKAGE_NAME.fullmatch(name):
            raise EmutraceError(f"{name!r} is no Debian package name: give one such as sqlite3")
    tree = trees.sysroot_tree(arch)
    _complete(tree, SYSROOT_SUITE, arch.debian, wanted, remedies.for_sysroot(arch), remark)
    return tree


def fetch_once(
    tree: Path,
    fill: Filler,
    otherwise: remedies.Remedy,
    remark: Remark,
    wanted: Set[str] = frozenset(),
) -> None:
    """Unless `tree` is there with the wanted packages, have `fill` make it in a draft folder and
    name its packages."""

    def is_complete() -> bool:
        return bool(held := trees.packages_in(tree)) and wanted <= held

    def make(draft: Path, scratch: Path, lock: int) -> None:
        packages = fill(Unpacker(scratch, remark, lock), draft)
        (draft / trees.MANIFEST).write_text("".join(f"{name}\n" for name in packages))

    if not is_complete() and not remedies.can_fetch():
        raise EmutraceError(f"this host can't fetch: {otherwise.advice}")
    cache.make_tree(tree, is_complete, make, lambda: remark(f"waiting for another fetch of {tree}"))


def _complete(
    tree: Path,
    suite: str,
    arch: str | None,
    wanted: set[str],
    otherwise: remedies.Remedy,
    remark: Remark,
) -> None:
    def fill(unpacker: Unpacker, draft: Path) -> list[str]:
        packages = sorted(wanted | trees.packages_in(tree))
        remark(f"fetching {', '.join(packages)} for {arch or 'this host'} from Debian {suite}")
        unpacker.unpack(suite, arch, packages, draft)
        relocate(draft)
        return packages

    fetch_once(tree, fill, otherwise, remark, wanted)
