"""Our hold on a guest's namespaces: we stay outside, see its files, and start programs in it."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from emutrace.base.errors import EmutraceError
from emutrace.provision.container import CHECKOUT, ContainerImage, User
from emutrace.provision.container.store import images_folder
from emutrace.provision.guest_files.hosts import hosts_file
from emutrace.user.isolation.layout import host_mounts

TOOLS = "/.emutrace"  # QEMU and the plugin, read-only for the guest.
KINDS = ("user", "mnt", "net")  # The first gives the right to enter the others.
BUILDER = Path(__file__).with_name("builder.py")


class Namespace:
    """The namespaces last while we or any guest process hold them, so nothing needs removing."""

    def __init__(self, image: ContainerImage, working_directory: str) -> None:
        self.working_directory = working_directory
        self.checkout = Path.cwd()
        with ExitStack() as held, _start_builder(image, self.checkout) as builder:
            process = Path(f"/proc/{builder.pid}")
            try:
                _read_answer(builder)
                _map_users(process, image.user)
                print(file=builder.stdin, flush=True)
                built = _read_answer(builder)
                self.spaces = [_open(held, process / "ns" / kind, os.O_RDONLY) for kind in KINDS]
                self.root = _reach(held, process / "root")  # The guest's `/`.
                self.tools = _reach(held, process / f"fd/{built['tools']}")  # TOOLS, writable.
            except OSError as error:
                raise NamespaceRefused(
                    f"{Path(error.filename or 'pipe').name}: {error.strerror}"
                ) from None
            self.is_writable: bool = built["is_writable"]
            self._held = held.pop_all()

    def mounts_in_checkout(self) -> dict[str, str]:
        """Give the type of each, by its place in the guest."""
        mounts = {**host_mounts(), str(images_folder().resolve()): "tmpfs"}
        return {
            f"{CHECKOUT}/{Path(place).relative_to(self.checkout)}": kind
            for place, kind in mounts.items()
            if self.checkout in Path(place).parents
        }

    def close(self) -> None:
        self._held.close()


def user_namespace(held: ExitStack) -> int:
    """Make one in which we are the same user."""
    with _start_script({}) as builder:
        process = Path(f"/proc/{builder.pid}")
        try:
            _read_answer(builder)
            _map_users(process, User(os.geteuid(), os.getegid(), "", ()))
            return _open(held, process / "ns/user", os.O_RDONLY)
        except OSError as error:
            raise NamespaceRefused(
                f"{Path(error.filename or 'pipe').name}: {error.strerror}"
            ) from None


class NamespaceRefused(EmutraceError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"this host refuses the user and mount namespace that `run --image` needs ({reason}): "
            "use `emutrace vm --image`, which needs none"
        )
        self.reason = reason


def _open(held: ExitStack, path: Path, flags: int) -> int:
    descriptor = os.open(path, flags)
    held.callback(os.close, descriptor)
    return descriptor


def _reach(held: ExitStack, folder: Path) -> Path:
    """Beware that resolving the result, or an absolute link under it, leads to the host."""
    return Path(f"/proc/self/fd/{_open(held, folder, os.O_PATH)}")


def _start_builder(image: ContainerImage, checkout: Path) -> "subprocess.Popen[str]":
    cached = images_folder().resolve()
    plan = {
        "image": str(image.root),
        "tools": TOOLS[1:],
        "checkout": CHECKOUT[1:],
        # CI caches often lie in the checkout, through which the guest could write to the image.
        "hidden": str(cached.relative_to(checkout)) if cached.is_relative_to(checkout) else "",
        "hosts": hosts_file(os.uname().nodename),
        "working_directory": image.working_directory or "/",
    }
    return _start_script(plan)


def _start_script(plan: dict[str, str]) -> "subprocess.Popen[str]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", BUILDER, json.dumps(plan)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C is for us; it ends when its input does.
    )


def _read_answer(builder: "subprocess.Popen[str]") -> dict[str, Any]:
    assert builder.stdout
    answer: dict[str, Any] = json.loads(builder.stdout.readline() or '{"error": "no answer"}')
    if "error" in answer:
        raise NamespaceRefused(answer["error"])
    return answer


def _map_users(process: Path, user: User) -> None:
    """We become the image's user. Root keeps all users, or it could not use another's checkout."""
    if os.geteuid() == user.uid == user.gid == 0:
        for table in ("uid_map", "gid_map"):
            ranges = map(str.split, Path("/proc/self", table).read_text().splitlines())
            (process / table).write_text("".join(f"{at} {at} {size}\n" for at, _, size in ranges))
    else:
        (process / "setgroups").write_text("deny")
        (process / "uid_map").write_text(f"{user.uid} {os.geteuid()} 1")
        (process / "gid_map").write_text(f"{user.gid} {os.getegid()} 1")
