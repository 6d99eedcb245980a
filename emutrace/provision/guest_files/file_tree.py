"""The files that a run adds to its guest, on top of the initramfs."""

import posixpath
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.provision import links
from emutrace.provision.guest_files import cpio, initramfs

WORK = "/work"
MAX_BYTES = 8 * 10**9
# The guest's init needs these, and nothing can be stored in the last two.
RESERVED = (initramfs.INIT, initramfs.BUSYBOX, initramfs.SHELL, "/emutrace", "/proc", "/sys")


class FileTree:
    """No entry lies behind a link, so unpacking never writes through one.

    Paths are the guest's, and may be relative to its working directory.
    """

    def __init__(self) -> None:
        self.entries: dict[str, cpio.Entry] = {WORK: cpio.folder()}
        self._bytes = 0

    def resolve(self, path: str) -> str:
        return self._walk(path)[-1]

    def has(self, path: str) -> bool:
        return self._unfollowed(path) in self.entries

    def is_folder(self, path: str) -> bool:
        entry = self._entry(self.resolve(path))
        return entry is not None and entry.is_folder

    def host_file(self, path: str) -> Path | None:
        """Give the host file that the guest would read there, if any."""
        entry = self.entries.get(self.resolve(path))
        return entry.content if entry and isinstance(entry.content, Path) else None

    def host_files(self) -> dict[str, Path]:
        contents = ((path, entry.content) for path, entry in self.entries.items())
        return {path: content for path, content in contents if isinstance(content, Path)}

    def add(self, path: str, entry: cpio.Entry) -> None:
        """Make the folders that lead to it. A folder merges with another; the rest replace."""
        place = self.resolve(path) if entry.is_folder else self._unfollowed(path)
        for reserved in RESERVED:
            if f"{place}/".startswith(f"{reserved}/"):
                raise EmutraceError(f"the guest needs its own {reserved}: copy to another place")
        for folder in self._walk(posixpath.dirname(path)):
            self._put(folder, self._entry(folder) or cpio.folder(), as_folder=True)
        self._put(place, entry, as_folder=entry.is_folder)

    def _put(self, place: str, entry: cpio.Entry, as_folder: bool) -> None:
        earlier = self._entry(place)
        if earlier and earlier.is_folder != as_folder:
            raise EmutraceError(
                f"{place} would be both a folder and a file in the guest: "
                "give one of them another place with --copy SRC:DST"
            )
        if place == "/":
            return
        self.entries[place] = initramfs.FOLDERS.get(place, entry)
        self._bytes += entry.size - (earlier.size if earlier else 0)
        if self._bytes > MAX_BYTES:
            raise EmutraceError(
                f"the guest's files pass {MAX_BYTES // 10**9} GB at {place}, and all of them "
                "would be in its memory: copy less"
            )

    def _entry(self, place: str) -> cpio.Entry | None:
        if place == "/":
            return cpio.folder()
        return self.entries.get(place) or initramfs.FOLDERS.get(place)

    def _unfollowed(self, path: str) -> str:
        folder, name = posixpath.split(path)
        return posixpath.normpath(posixpath.join(self.resolve(folder), name))

    def _walk(self, path: str) -> list[str]:
        return list(links.walk(posixpath.join(WORK, path), self._read_link))

    def _read_link(self, place: str) -> str | None:
        entry = self.entries.get(place)
        return entry.link_target if entry else None
