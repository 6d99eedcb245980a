"""Debian's kernels and busybox, fetched once into the cache, and where a kernel's modules are."""

import os
import re
from pathlib import Path

from emutrace.arch import Arch, machine_of, require_vm_arch
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.provision import remedies, trees
from emutrace.provision.debian import SUITES, AptArchive, Unpacker, require_suite
from emutrace.provision.fetch import fetch_once, to_stderr

DEFAULT_SUITE = "trixie"
BUSYBOX_SUITE = "trixie"  # The first with riscv64.
BUSYBOX_PACKAGE = "busybox-static"
# Later releases split a kernel into several packages. The others only install it on a real system.
KERNEL_PART = re.compile(r"linux-(image|binary|modules|base)-\d.*")


def fetch_kernel(arch: Arch, suite: str = DEFAULT_SUITE, remark: Remark = to_stderr) -> Path:
    """Give the image of a suite's kernel, which is the cloud flavour where there is one."""
    packages = machine_of(arch).packages
    require_suite(suite)
    if suite in packages.suites_without_kernel:
        others = (each for each in SUITES if each not in packages.suites_without_kernel)
        raise EmutraceError(
            f"Debian {suite} has no kernel for {arch.name}: choose {' or '.join(others)}"
        )

    def fill(unpacker: Unpacker, draft: Path) -> list[str]:
        remark(f"fetching a kernel for {arch.name} from Debian {suite}")
        unpacked = unpacker.scratch / "unpacked"
        with unpacker.archive(suite, arch.debian) as archive:
            parts = sorted(_kernel_parts(archive, packages.kernel))
            remark(f"downloading {', '.join(parts)}")
            archive.extract(parts, unpacked)
        _keep_kernel(unpacked, draft)
        return parts

    tree = trees.kernel_tree(arch, suite)
    fetch_once(tree, fill, remedies.for_kernel(arch), remark)
    return _present(fetched_kernel(arch, suite), tree)


def fetch_busybox(arch: Arch, remark: Remark = to_stderr) -> Path:
    """Give a statically linked busybox."""

    def fill(unpacker: Unpacker, draft: Path) -> list[str]:
        remark(f"fetching {BUSYBOX_PACKAGE} for {arch.name} from Debian {BUSYBOX_SUITE}")
        unpacked = unpacker.scratch / "unpacked"
        with unpacker.archive(BUSYBOX_SUITE, arch.debian) as archive:
            archive.extract([BUSYBOX_PACKAGE], unpacked)
        _find(unpacked, "usr/bin/busybox", "bin/busybox").rename(draft / "busybox")
        return [BUSYBOX_PACKAGE]

    tree = trees.busybox_tree(require_vm_arch(arch))
    fetch_once(tree, fill, remedies.for_kernel(arch), remark)
    return _present(fetched_busybox(arch), tree)


def fetched_kernel(arch: Arch, suite: str = DEFAULT_SUITE) -> Path | None:
    return next((trees.kernel_tree(arch, suite) / "boot").glob("vmlinu[xz]-*"), None)


def fetched_busybox(arch: Arch) -> Path | None:
    path = trees.busybox_tree(arch) / "busybox"
    return path if path.is_file() else None


def modules_of(image: Path) -> Path | None:
    """Find the folder with an image's modules: an installed kernel's, or its build tree."""
    image = Path(os.path.realpath(image))
    folder = image.parent
    if versioned := re.fullmatch(r"(?:vmlinu[xz]|(?:bz)?Image|kernel)-(.+)", image.name):
        for top in ("lib/modules", "usr/lib/modules"):
            if (modules := folder.parent / top / versioned[1]).is_dir():
                return modules
    # Fedora and Arch keep the image among its modules, and a build leaves vmlinux at its top.
    if (folder / "modules.builtin").is_file():
        return folder
    return folder.parents[2] if folder.match("arch/*/boot") else None


def _kernel_parts(archive: AptArchive, package: str) -> set[str]:
    parts = set(filter(KERNEL_PART.fullmatch, archive.dependencies(package)))
    return parts.union(*(_kernel_parts(archive, part) for part in parts))


def _keep_kernel(unpacked: Path, draft: Path) -> None:
    """Move the image, its configuration and its modules to where `modules_of` looks."""
    modules = _find(unpacked, "usr/lib/modules/*", "lib/modules/*")
    release, inside = modules.name, modules.relative_to(unpacked)
    for folder in ("boot", "lib/modules"):
        (draft / folder).mkdir(parents=True)
    image = _find(unpacked, "boot/vmlinu[xz]-*", f"{inside}/vmlinu[xz]")
    image.resolve().rename(draft / "boot" / f"{image.name.partition('-')[0]}-{release}")
    configuration = _find(unpacked, "boot/config-*", f"{inside}/config")
    configuration.resolve().rename(draft / "boot" / f"config-{release}")
    modules.rename(draft / "lib/modules" / release)


def _find(unpacked: Path, *patterns: str) -> Path:
    found = (path for pattern in patterns for path in unpacked.glob(pattern) if path.exists())
    if path := next(found, None):
        return path
    raise EmutraceError(f"Debian's package has no {patterns[0]}: try another suite or mirror")


def _present(path: Path | None, tree: Path) -> Path:
    if path is None:
        raise EmutraceError(f"{tree} is incomplete: remove it, and it will be fetched again")
    return path
