"""A script that makes the namespaces and their mounts, and lives until they have been taken over.

It is a process of its own because one with threads can't enter a user namespace, and it imports
nothing of ours so that it starts quickly. Each step is answered with one line of JSON.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
MNT_DETACH = 2
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
FROM_HOST = ("dev", "proc", "sys")

libc = ctypes.CDLL(None, use_errno=True)


def call(step: str, result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), step)


def mount(source: str | Path, place: Path, kind: str, flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, place, kind))
    call(f"mount /{place.name}", libc.mount(*names, ctypes.c_ulong(flags), options.encode()))


def mount_tmpfs(place: Path, mode: str = "755", flags: int = 0) -> None:
    mount("tmpfs", place, "tmpfs", flags, f"mode={mode}")


def make_read_only(place: Path) -> None:
    """A user namespace may not clear the flags that it inherited."""
    inherited = os.statvfs(place).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("", place, "", MS_REMOUNT | MS_BIND | MS_RDONLY | inherited)


def hold(folder: str | Path) -> Path:
    """Give a name that outlasts mounts on top, and has no comma to confuse an option."""
    return Path(f"/proc/self/fd/{os.open(folder, os.O_PATH | os.O_DIRECTORY)}")


def mount_overlay(image: Path, root: Path) -> bool:
    """Linux allows this from 5.11 on."""
    options = f"lowerdir={image},upperdir=upper,workdir=work,userxattr"
    try:
        mount("overlay", root, "overlay", 0, options)
    except OSError:
        return False
    return True


def mount_read_only(image: Path, root: Path, replaced: tuple[str, ...]) -> None:
    """Bind the top of the tree piece by piece, which leaves room for our mount points."""
    mount_tmpfs(root)
    for source in image.iterdir():
        place = root / source.name
        if source.name in replaced:
            continue
        if source.is_symlink():
            place.symlink_to(source.readlink())
            continue
        if source.is_dir():
            place.mkdir()
        else:
            place.touch()
        mount(source, place, "", MS_BIND)
        make_read_only(place)


def make_mount_point(place: Path) -> None:
    if place.is_symlink() or not place.is_dir():
        place.unlink(missing_ok=True)
        place.mkdir()


def build_root(plan: dict[str, str]) -> dict[str, object]:
    mount("", Path("/"), "", MS_REC | MS_PRIVATE)
    checkout, image = hold("."), hold(plan["image"])
    mount_tmpfs(Path(plan["image"]))  # The one folder that nothing else here needs to reach.
    os.chdir(plan["image"])
    for name in ("root", "upper", "work", "tools"):
        Path(name).mkdir()
        Path(name).chmod(0o755)
    root, tools = Path("root"), hold("tools")

    replaced = (*FROM_HOST, "tmp", plan["tools"], plan["checkout"])
    is_writable = mount_overlay(image, root)
    if not is_writable:
        mount_read_only(image, root, replaced)
    for name in replaced:
        make_mount_point(root / name)
    for name in FROM_HOST:
        mount(f"/{name}", root / name, "", MS_BIND | MS_REC)
    mount_tmpfs(root / "tmp", "1777")
    if (root / "dev/shm").is_dir() and not (root / "dev/shm").is_symlink():
        mount_tmpfs(root / "dev/shm", "1777")
    mount(tools, root / plan["tools"], "", MS_BIND)
    make_read_only(root / plan["tools"])
    mount(checkout, root / plan["checkout"], "", MS_BIND | MS_REC)
    if plan["hidden"]:
        mount_tmpfs(root / plan["checkout"] / plan["hidden"], flags=MS_RDONLY)
    if not is_writable:
        make_read_only(root)

    os.chdir(root)
    call("pivot_root", libc.pivot_root(b".", b"."))
    call("umount", libc.umount2(b".", MNT_DETACH))
    return {"is_writable": is_writable, "tools": int(tools.name)}


def furnish(working_directory: str, hosts_text: str) -> None:
    """Do what Docker does for a new container, as far as the root can be written."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    with suppress(OSError):
        Path(working_directory).mkdir(parents=True)
    hosts = Path("/etc/hosts")
    with suppress(OSError):
        if not hosts.is_symlink() and (hosts.is_file() or not hosts.exists()):
            hosts.parent.mkdir(exist_ok=True)
            with hosts.open("a") as file:
                file.write("" if file.tell() else hosts_text)


def answer(**fields: object) -> None:
    print(json.dumps(fields), flush=True)
    if not sys.stdin.readline():
        sys.exit()


def main(plan: dict[str, str]) -> None:
    try:
        call("unshare", libc.unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET))
        answer()  # Our parent maps the users.
        built = build_root(plan)
        furnish(plan["working_directory"], plan["hosts"])
        answer(**built)
    except OSError as error:
        answer(error=f"{error.filename or 'loopback'}: {error.strerror}")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
