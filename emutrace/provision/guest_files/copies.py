"""`--copy SRC[:DST]`: host files and folders for a guest, with their modes and links."""

import os
import posixpath
import stat
from collections.abc import Callable
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.file_tree import WORK, FileTree

KINDS = {stat.S_IFSOCK: "a socket", stat.S_IFIFO: "a pipe"}


Filter = Callable[[Path, int], bool]  # Given a file and its mode.


def add_copy(tree: FileTree, request: str, is_left_out: Filter = lambda path, mode: False) -> None:
    """A folder's contents become DST's. A file goes into DST if that is a folder, as with cp."""
    named, destination = request, ""
    if ":" in request and not os.path.lexists(request):
        named, _, destination = request.rpartition(":")
    if not named:
        raise EmutraceError(f"--copy {request!r} names nothing to copy: write SRC or SRC:DST")
    source = Path(named)
    name = source.resolve().name if source.name == ".." else source.name
    try:
        status = source.stat()  # SRC itself may be a link to what is meant.
        is_inside = destination.endswith("/") or tree.is_folder(destination)
        if not destination or (is_inside and not stat.S_ISDIR(status.st_mode)):
            destination = posixpath.join(destination, name)
        _add(
            tree, source.absolute(), status.st_mode, posixpath.join(WORK, destination), is_left_out
        )
    except OSError as error:
        raise EmutraceError(
            f"can't copy {error.filename} ({error.strerror}): correct --copy {request}"
        ) from None


def _add(tree: FileTree, source: Path, mode: int, destination: str, is_left_out: Filter) -> None:
    permissions = stat.S_IMODE(mode)
    if stat.S_ISDIR(mode):
        tree.add(destination, cpio.folder(permissions))
        for child in sorted(source.iterdir()):
            if not is_left_out(child, its_mode := child.lstat().st_mode):
                _add(tree, child, its_mode, posixpath.join(destination, child.name), is_left_out)
    elif stat.S_ISLNK(mode):
        tree.add(destination, cpio.symlink(os.readlink(source)))  # noqa: PTH115 (keeps it exact)
    elif stat.S_ISREG(mode):
        source.open("rb").close()  # Better to fail now than after a boot.
        tree.add(destination, cpio.regular_file(source, permissions))
    else:
        kind = KINDS.get(stat.S_IFMT(mode), "a device")
        raise EmutraceError(
            f"{source} is {kind}, which can't be copied into a guest: copy the files without it"
        )
