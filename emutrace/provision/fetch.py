"""Fetching a QEMU and sysroots into the user's cache, without root."""

import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError
from emutrace.base.text import printable
from emutrace.provision import cache, publish, remedies
from emutrace.provision.debian import Unpacker
from emutrace.provision.relocate import relocate

Progress = Callable[[str], None]
Filler = Callable[[Unpacker, Path], Iterable[str]]

# The last release whose qemu-user is linked dynamically, as loading a plugin requires.
QEMU_SUITE = "bookworm"
# The first with riscv64. A newer C library also runs the programs built against older ones.
SYSROOT_SUITE = "trixie"
SYSROOT_PACKAGES = ("libc6", "libstdc++6")
PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]")


def to_stderr(step: str) -> None:
    print(f"emutrace: {printable(step)}", file=sys.stderr)


def fetch_qemu(progress: Progress = to_stderr) -> Path:
    """Fetch the user-mode emulators of all architectures, and give the root of their tree."""
    tree = cache.qemu_tree()
    _complete(tree, QEMU_SUITE, None, {"qemu-user"}, remedies.for_qemu(), progress)
    return tree


def fetch_sysroot(arch: Arch, packages: Iterable[str] = (), progress: Progress = to_stderr) -> Path:
    """Fetch the C and C++ libraries and these Debian packages. Earlier packages stay."""
    wanted = {*SYSROOT_PACKAGES, *packages}
    for name in wanted:
        if not PACKAGE_NAME.fullmatch(name):
            raise EmutraceError(f"{name!r} is no Debian package name: give one such as sqlite3")
    tree = cache.sysroot_tree(arch)
    _complete(tree, SYSROOT_SUITE, arch.debian, wanted, remedies.for_sysroot(arch), progress)
    return tree


def fetch_once(tree: Path, fill: Filler, otherwise: remedies.Remedy, progress: Progress) -> None:
    """Unless `tree` is there, have `fill` make it in a draft folder and name its packages."""
    _fetch(tree, lambda: bool(cache.packages_in(tree)), fill, otherwise, progress)


def _complete(
    tree: Path,
    suite: str,
    arch: str | None,
    wanted: set[str],
    otherwise: remedies.Remedy,
    progress: Progress,
) -> None:
    def fill(unpacker: Unpacker, draft: Path) -> list[str]:
        packages = sorted(wanted | cache.packages_in(tree))
        progress(f"fetching {', '.join(packages)} for {arch or 'this host'} from Debian {suite}")
        unpacker.unpack(suite, arch, packages, draft)
        relocate(draft)
        return packages

    _fetch(tree, lambda: wanted <= cache.packages_in(tree), fill, otherwise, progress)


def _fetch(
    tree: Path,
    is_complete: Callable[[], bool],
    fill: Filler,
    otherwise: remedies.Remedy,
    progress: Progress,
) -> None:
    if is_complete():
        return
    if not remedies.can_fetch():
        raise EmutraceError(f"this host can't fetch: {otherwise.advice}")
    with publish.locked(tree, lambda: progress(f"waiting for another fetch of {tree}")) as lock:
        if is_complete():
            return
        with publish.replacing(tree) as (draft, scratch):
            packages = fill(Unpacker(scratch, progress, lock), draft)
            (draft / cache.MANIFEST).write_text("".join(f"{name}\n" for name in packages))
