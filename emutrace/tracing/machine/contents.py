"""The files of a guest's run: a program with its libraries, or an image and the checkout."""

import os
import posixpath
import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from emutrace.arch import Arch
from emutrace.errors import EmutraceError
from emutrace.guest import cpio
from emutrace.guest.copies import add_copy
from emutrace.guest.file_tree import WORK, FileTree
from emutrace.guest.payload import plan_payload
from emutrace.guest.vm_arches import require_vm_arch
from emutrace.tracing.machine import launch
from emutrace.tracing.machine.request import VmRequest
from emutrace.tracing.session import Remark

if TYPE_CHECKING:
    from emutrace.guest.container import ContainerImage

ROOT = "/image"
# Left out of the checkout, or each run would change the inputs of the next.
OUR_FILES = (".emutrace", ".pftrace", ".bundle")


@dataclass(frozen=True)
class Contents:
    arch: Arch
    shown_command: Sequence[str]
    preparations: Sequence[str]  # Shell commands.
    argv: Sequence[str]
    payload: Mapping[str, cpio.Entry]
    image: "ContainerImage | None" = None
    image_entries: Mapping[str, cpio.Entry] = field(default_factory=dict)


def plan_contents(request: VmRequest, arch: str | None, remark: Remark) -> Contents:
    if request.image is not None:
        return _in_image(request, arch, remark)
    sysroot = Path(request.sysroot) if request.sysroot else None
    payload = plan_payload(request.command, arch, request.copies, sysroot)
    preparations = [f"cd {WORK}", *launch.exports(request.added_variables())]
    return Contents(payload.arch, request.command, preparations, payload.argv, payload.entries)


def host_files(entries: Mapping[str, cpio.Entry]) -> list[Path]:
    return [each.content for each in entries.values() if isinstance(each.content, Path)]


def _in_image(request: VmRequest, arch: str | None, remark: Remark) -> Contents:
    from emutrace.guest.container import CHECKOUT, open_image

    image = open_image(os.fspath(request.image or ""), arch, remark)
    words, user = image.command(request.command, request.entrypoint), image.user
    entries = _image_entries(image)
    payload = _checkout(request, image, CHECKOUT)
    chosen = None if request.workdir is None else posixpath.join(CHECKOUT, request.workdir)
    folder = chosen or image.working_directory or CHECKOUT
    place = ROOT + "/" + str(image.locate(folder).relative_to(image.root)).removeprefix(".")
    found = payload.get(posixpath.normpath(place)) or entries.get(posixpath.normpath(place))
    if found is None and not chosen:
        payload[posixpath.normpath(place)] = cpio.folder()  # As Docker does.
    elif found is None or not found.is_folder:
        raise EmutraceError(f"{folder} is no folder in the image: name one with --workdir")
    variables = {**image.environment, **request.added_variables()}
    argv = (
        *("/bin/busybox", "env", "-i", *(f"{name}={value}" for name, value in variables.items())),
        *("/bin/busybox", "nsenter", "-F", f"-r{ROOT}", f"-w{place}"),
        *("-S", str(user.uid), "-G", str(user.gid), "--", *words),
    )
    return Contents(require_vm_arch(image.arch), words, (), argv, payload, image, entries)


def _image_entries(image: "ContainerImage") -> dict[str, cpio.Entry]:
    entries: dict[str, cpio.Entry] = {}
    linked: dict[int, list[str]] = {}
    for each in image.entries():
        path, content = posixpath.normpath(ROOT + each.path), cpio.Entry(0)
        if stat.S_ISREG(each.kind):
            content = cpio.Entry(0, image.root / each.path[1:], each.size)
        elif stat.S_ISLNK(each.kind):
            content = cpio.symlink(each.target)
        entries[path] = replace(
            content,
            mode=each.kind | each.mode,
            device=(each.major, each.minor),
            owner=(each.uid, each.gid),
            mtime=min(max(each.mtime, 0), cpio.MTIME),  # None may lie in the guest's future.
        )
        if each.links > 1 and stat.S_ISREG(each.kind) and each.size:
            linked.setdefault(each.inode, []).append(path)
    for inode, paths in linked.items():
        *others, last = sorted(paths, key=lambda path: path.split("/"))
        entries[last] = replace(entries[last], inode=1 << 31 | inode, links=len(paths))
        entries.update(dict.fromkeys(others, replace(entries[last], content=b"", size=0)))
    for name in ("dev", "proc", "sys", "tmp"):
        entries.setdefault(f"{ROOT}/{name}", cpio.folder(0o1777 if name == "tmp" else 0o755))
    return {**entries, **launch.LAST_FILE}


def _checkout(request: VmRequest, image: "ContainerImage", checkout: str) -> dict[str, cpio.Entry]:
    """Copies land in it too, unless they name an absolute path."""
    tree, archive = FileTree(), Path(request.image or "").absolute()

    def is_left_out(path: Path, mode: int) -> bool:
        is_plain = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return path.suffix in OUR_FILES or path == archive or not is_plain

    add_copy(tree, ".:" + WORK, is_left_out)
    for copy in request.copies:
        add_copy(tree, copy)
    entries = {}
    for path, entry in tree.entries.items():
        if f"{path}/".startswith(f"{WORK}/"):
            owner = (image.user.uid, image.user.gid)
            entries[ROOT + checkout + path.removeprefix(WORK)] = replace(entry, owner=owner)
        elif not (entry.is_folder and image.locate(path).exists()):
            folder, name = posixpath.split(path)
            place = image.locate(folder).relative_to(image.root)
            entries[posixpath.normpath(f"{ROOT}/{place}/{name}")] = entry
    return entries
