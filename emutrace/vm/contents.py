"""The files of a guest's run: a program with its libraries, or an image and the checkout."""

import os
import posixpath
import stat
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from emutrace.arch import Arch, require_vm_arch
from emutrace.base.cache import cache_folder
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.base.text import Remark
from emutrace.capture.output_names import OLD
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.copies import add_copy
from emutrace.provision.guest_files.file_tree import WORK, FileTree
from emutrace.provision.guest_files.git_credentials import without_credentials
from emutrace.provision.guest_files.hosts import hosts_file
from emutrace.provision.guest_files.payload import plan_payload
from emutrace.vm import launch
from emutrace.vm.options import VmOptions
from emutrace.vm.variables import EnvironmentVariable, variables_of

if TYPE_CHECKING:
    from emutrace.provision.container import ContainerImage, User

ROOT = "/image"


@dataclass(frozen=True)
class GuestFiles:
    arch: Arch
    shown_command: Sequence[str]
    preparations: Sequence[str]  # Shell commands.
    argv: Sequence[str]
    payload: Mapping[str, cpio.Entry]
    variables: tuple[EnvironmentVariable, ...]
    image: "ContainerImage | None" = None
    image_entries: Mapping[str, cpio.Entry] = field(default_factory=dict)


def plan_contents(options: VmOptions, arch: str | None, remark: Remark) -> GuestFiles:
    if options.image is not None:
        return _in_image(options, arch, remark)
    sysroot = Path(options.sysroot) if options.sysroot else None
    payload = plan_payload(options.argv, arch, options.copies, sysroot)
    variables = variables_of(options, {})
    preparations = [f"cd {WORK}", *launch.exports(variables)]
    command = options.argv
    return GuestFiles(payload.arch, command, preparations, payload.argv, payload.entries, variables)


def host_files(entries: Mapping[str, cpio.Entry]) -> list[Path]:
    return [each.content for each in entries.values() if isinstance(each.content, Path)]


def _in_image(options: VmOptions, arch: str | None, remark: Remark) -> GuestFiles:
    from emutrace.provision.container import CHECKOUT, open_image

    image = open_image(os.fspath(options.image or ""), arch, remark)
    words, user = image.command(options.argv, options.entrypoint), image.user
    entries = _image_entries(image)
    payload = _checkout(options, image, CHECKOUT)
    folder = image.folder_to_start_in(options.workdir)
    place = _in_guest(image, folder)
    found = payload.get(place) or entries.get(place)
    if found is None and options.workdir is None:
        payload[place] = cpio.folder()  # As Docker does.
    elif found is None or not found.is_folder:
        raise EmutraceError(f"{folder} is no folder in the image: name one with --workdir")
    variables = variables_of(options, image.environment)
    search_path = next(each.value for each in variables if each.name == "PATH")

    def has(path: str) -> bool:
        absolute = posixpath.join(folder, path)
        located, inside = image.locate(absolute), _in_guest(image, absolute)
        # Links in the checkout are not followed here, so all beneath one may be there.
        above = (payload.get(str(each)) for each in PurePosixPath(inside).parents)
        return located.is_file() or inside in payload or any(e and e.link_target for e in above)

    _require_program(words[0], [""] if "/" in words[0] else search_path.split(":"), has)
    payload |= _account_for(user)
    argv = (
        *("/bin/busybox", "su", "-m", "-s", "/bin/busybox", "--", "image"),
        *("/bin/busybox", "env", "-i", *(str(each.starred()) for each in variables)),
        *("/bin/busybox", "nsenter", "-F", f"-r{ROOT}", f"-w{place}"),
        *("-S", str(user.uid), "--", *words),
    )
    return GuestFiles(
        require_vm_arch(image.arch), words, (), argv, payload, variables, image, entries
    )


def _account_for(user: "User") -> dict[str, cpio.Entry]:
    """Only through an account can busybox set groups. It stays root, to enter the image."""
    tables = {
        "/etc/passwd": f"image:x:0:{user.gid}::/:\n",
        "/etc/group": "".join(f"g{number}:x:{number}:image\n" for number in user.groups),
    }
    return {path: cpio.regular_file(text.encode()) for path, text in tables.items()}


def _in_guest(image: "ContainerImage", path: str) -> str:
    return posixpath.normpath(f"{ROOT}/{image.locate(path).relative_to(image.root)}")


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
            mtime=min(each.mtime, cpio.MTIME),  # None may lie in the guest's future.
        )
        if each.links > 1 and stat.S_ISREG(each.kind) and each.size:
            linked.setdefault(each.inode, []).append(path)
    for inode, paths in linked.items():
        *others, last = sorted(paths, key=lambda path: path.split("/"))
        entries[last] = replace(entries[last], inode=1 << 31 | inode, links=len(paths))
        entries.update(dict.fromkeys(others, replace(entries[last], content=b"", size=0)))
    for name in ("dev", "proc", "sys", "tmp"):
        entries.setdefault(f"{ROOT}/{name}", cpio.folder(0o1777 if name == "tmp" else 0o755))
    hosts, etc = entries.get(f"{ROOT}/etc/hosts"), entries.get(f"{ROOT}/etc", cpio.folder())
    if etc.is_folder and not (hosts and hosts.size):  # Docker supplies it when it runs an image.
        entries[f"{ROOT}/etc/hosts"] = cpio.regular_file(hosts_file().encode())
    return {**without_credentials(entries), **launch.LAST_FILE}


def _is_our_output(path: Path) -> bool:
    """With those in the checkout, each run would change the inputs of the next."""
    suffix = Path(path.name.removesuffix(OLD)).suffix
    if suffix == ".bundle" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as bundle:
            return "initramfs" in bundle.namelist()
    return suffix in (".emutrace", ".pftrace")


def _require_program(name: str, folders: Sequence[str], has: Callable[[str], bool]) -> None:
    if not any(has(posixpath.join(folder, name)) for folder in folders):
        raise ProgramNotFound(f"{name}: not in the image or the checkout: check its name or path")


def _checkout(options: VmOptions, image: "ContainerImage", checkout: str) -> dict[str, cpio.Entry]:
    """Copies land in it too, unless they name an absolute path."""
    tree, archive = FileTree(), Path(options.image or "").absolute()

    def is_left_out(path: Path, mode: int) -> bool:
        is_plain = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        is_ours = stat.S_ISREG(mode) and _is_our_output(path)
        return not is_plain or is_ours or path in (archive, cache_folder())

    add_copy(tree, ".:" + WORK, is_left_out)
    for copy in options.copies:
        add_copy(tree, copy)
    entries = {}
    for path, entry in without_credentials(tree.entries).items():
        if f"{path}/".startswith(f"{WORK}/"):
            owner = (image.user.uid, image.user.gid)
            entries[ROOT + checkout + path.removeprefix(WORK)] = replace(entry, owner=owner)
        elif not (entry.is_folder and image.locate(path).exists()):
            folder, name = posixpath.split(path)
            entries[f"{_in_guest(image, folder)}/{name}"] = entry
    return entries
