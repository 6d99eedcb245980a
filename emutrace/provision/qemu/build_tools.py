"""What building QEMU needs from the host. With apt, what is missing is unpacked without root."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.provision import remedies
from emutrace.provision.debian import Unpacker

# By their names for the shell and for pkg-config, with Debian's package of each.
PROGRAMS = {"ninja": "ninja-build", "pkg-config": "pkgconf", "tar": "tar", "xz": "xz-utils"}
LIBRARIES = {"glib-2.0": "libglib2.0-dev", "zlib": "zlib1g-dev"}


def provide_tools(unpacker: Unpacker, libraries: Path) -> dict[str, str]:
    """Give the variables to build with. `libraries` gets those that the host can't run without."""
    missing = {name: package for name, package in PROGRAMS.items() if not shutil.which(name)}
    missing |= {
        f"the headers of {name}": package
        for name, package in LIBRARIES.items()
        if not _has_library(name)
    }
    has_compiler = shutil.which((os.environ.get("CC", "").split() or ["cc"])[0])
    if not has_compiler or (missing and not remedies.can_fetch()):
        missing = missing if has_compiler else {"a C compiler": "gcc libc6-dev", **missing}
        raise EmutraceError(
            f"building QEMU needs {', '.join(missing)}: install what is missing "
            f"(Debian's names are {' '.join(missing.values())})"
        )
    if not missing:
        return {}
    root = unpacker.borrow([*missing.values()])
    _make_usable(root)
    for library in root.glob("**/lib/*-linux-*/lib*.so.*[0-9]"):
        shutil.copy(library, libraries, follow_symlinks=False)
    descriptions = {str(path.parent) for path in root.glob("usr/**/pkgconfig/*.pc")}
    folders = {
        "PATH": [str(root / "usr/bin")],
        "PKG_CONFIG_PATH": sorted(descriptions),
        "LD_LIBRARY_PATH": [str(libraries)],
    }
    return {
        name: ":".join(filter(None, [*first, os.environ.get(name)]))
        for name, first in folders.items()
    }


def _has_library(name: str) -> bool:
    tool = shutil.which("pkg-config")
    return bool(tool) and not subprocess.call(["pkg-config", "--exists", name])


def _make_usable(root: Path) -> None:
    """The packages expect to lie in /, together with those that the host has."""
    for description in root.glob("usr/**/pkgconfig/*.pc"):
        text = description.read_text()
        description.write_text(re.sub(r"(?m)^\w+=(?=/usr)", lambda it: f"{it[0]}{root}", text))
    for link in root.glob("usr/lib/*/lib*.so"):
        if link.is_symlink():
            target = Path("/", link.parent.relative_to(root), link.readlink())
            borrowed = root / target.relative_to("/")
            link.unlink()
            link.symlink_to(borrowed if borrowed.exists() else target)
