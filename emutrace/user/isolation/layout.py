"""The steps that build an isolated run's root: the same files, with all writes kept in memory.

In a user namespace, Linux lays an overlay only on a folder that has no mount beneath it. So the few
folders that have one are made anew, and filled entry by entry.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

STAGE = "/dev/pts"  # It is covered while the root is built. The run gets one of its own.
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
KERNEL_FOLDERS = ("/dev", "/proc", "/sys")
KERNEL_SETTINGS = ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver")
SCRATCH_FOLDERS = ("/var/tmp", "/run/lock")


class Step(NamedTuple):
    """A verb is enter, folder, link, file or bind, as in start.c, or a file system to mount."""

    verb: str
    place: str
    source: str = ""
    options: str = ""

    @property
    def copies_host(self) -> bool:
        return self.verb in ("overlay", "file") and not self.place.startswith("root/dev/")


def host_mounts() -> dict[str, str]:
    """Give the type of each, by its place."""
    rows = map(bytes.split, Path("/proc/self/mounts").read_bytes().splitlines())
    return {
        os.fsdecode(re.sub(rb"\\(\d{3})", lambda at: bytes([int(at[1], 8)]), row[1])): os.fsdecode(
            row[2]
        )
        for row in rows
    }


class Layout:
    def __init__(self, root: Path, mounts: dict[str, str], written: Iterable[str]) -> None:
        """`root` is our way to the files that `mounts` divides. `written` are likely to change."""
        self._root, self._mounts = root, mounts
        self._crossed = {str(up) for each in mounts for up in PurePosixPath(each).parents}
        places = (PurePosixPath(each) for each in (*written, *SCRATCH_FOLDERS))
        self._written = sorted({up for each in places for up in (each, *each.parents)})
        self.steps = [Step("tmpfs", STAGE), Step("enter", STAGE)]
        self.steps += [Step("folder", "root", options="755"), Step("tmpfs", "root", "", "mode=755")]

    def add_tree(self, folder: str) -> None:
        """Its place must be there."""
        if folder not in self._crossed:
            return self.add_overlay(folder)
        with suppress(OSError):
            for name in sorted(os.listdir(f"{self._root}{folder}")):  # noqa: PTH208
                with suppress(OSError):
                    self._add_entry(f"{folder.rstrip('/')}/{name}")

    def add_read_only(self, folder: str) -> None:
        self.steps.append(Step("bind", f"root{folder}", folder))

    def add_scratch(self, folder: str) -> None:
        self.steps.append(Step("tmpfs", f"root{folder}", options="mode=1777"))

    def finish(self) -> list[Step]:
        """Root could harm the host through its devices and its kernel's settings."""
        steps = self.steps
        steps += [Step("tmpfs", "root/dev", options="mode=755"), Step("proc", "root/proc")]
        steps += [Step("file", f"root/dev/{name}", f"/dev/{name}") for name in _in("/dev", DEVICES)]
        steps += [Step("link", f"root/dev/{name}", to) for name, to in DEVICE_LINKS.items()]
        steps += [Step("folder", f"root/dev/{name}", options="1777") for name in ("shm", "pts")]
        steps.append(Step("devpts", "root/dev/pts", options="newinstance,ptmxmode=666"))
        for name in _in("/proc", KERNEL_SETTINGS):
            steps.append(Step("bind", f"root/proc/{name}", f"root/proc/{name}"))
        self.add_read_only("/sys")
        return [*steps, Step("enter", "root")]

    def _add_entry(self, path: str) -> None:
        """Sockets, pipes and devices lead out of the run, so they are left out."""
        place = f"root{path}"
        if path in KERNEL_FOLDERS or self._mounts.get(path) == "autofs":
            self.steps.append(Step("folder", place, options="755"))
            return
        ours = Path(f"{self._root}{path}")
        mode = ours.lstat().st_mode
        if stat.S_ISLNK(mode):
            self.steps.append(Step("link", place, str(ours.readlink())))
        elif stat.S_ISREG(mode):
            self.steps.append(Step("file", place, path))
        elif stat.S_ISDIR(mode):
            self._add_folder(place, path)
            self.add_tree(path)

    def _add_folder(self, place: str, like: str | PurePosixPath) -> None:
        mode = stat.S_IMODE(Path(f"{self._root}{like}").stat().st_mode) | stat.S_IRWXU
        self.steps.append(Step("folder", place, options=f"{mode:o}"))

    def add_overlay(self, folder: str) -> None:
        """An overlay can't copy another user's folder, so those above a write are made for it."""
        upper, work = f"upper{len(self.steps)}", f"work{len(self.steps)}"
        for each in (PurePosixPath(folder), *self._below(folder)):
            ours = Path(f"{self._root}{each}")
            if str(each) == folder or (ours.is_dir() and not ours.is_symlink()):
                self._add_folder(f"{upper}/{each.relative_to(folder)}".removesuffix("/."), each)
        lower = re.sub(r"[\\,:]", r"\\\g<0>", folder)
        options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr"
        self.steps.append(Step("folder", work, options="700"))
        self.steps.append(Step("overlay", f"root{folder}", folder, options))

    def _below(self, folder: str) -> list[PurePosixPath]:
        return [each for each in self._written if PurePosixPath(folder) in each.parents]


def _in(folder: str, names: Collection[str]) -> list[str]:
    return [name for name in names if Path(folder, name).exists()]
