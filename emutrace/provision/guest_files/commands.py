"""From the command that a user typed to files in a guest: the program and its interpreters."""

import os
import posixpath
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from emutrace.arch import Arch, vm_arch
from emutrace.base.errors import EmutraceError, ProgramNotRunnable
from emutrace.provision.guest_files import cpio, initramfs
from emutrace.provision.guest_files.applets import applets_of
from emutrace.provision.guest_files.file_tree import WORK, FileTree
from emutrace.provision.kernels import fetch_busybox
from emutrace.provision.links import resolve_under
from emutrace.provision.program import MAX_SCRIPTS, Program, not_on_path, resolve_exec
from emutrace.provision.sysroot import default_sysroot

SEARCH_PATH = ("/bin", "/usr/bin", "/sbin", "/usr/sbin")  # Where busybox installs its applets.
KEEP_THEIR_PATH = ("/usr/", "/bin/", "/sbin/", "/opt/")
ALWAYS_BUSYBOX = (initramfs.SHELL, initramfs.BUSYBOX)
BUSYBOX_AS_INTERPRETER = ("/usr/bin/sh", "/usr/bin/env", "/bin/env")


@dataclass(frozen=True)
class PlacedCommand:
    path: str  # What the guest executes.
    program: Program  # The ELF file that then runs, on the host.
    program_path: str  # That file in the guest.


class CommandPlacer:
    """Adds commands to a tree that already has the user's copies."""

    def __init__(self, tree: FileTree, arch: Arch | None, sysroot: Path | None) -> None:
        self._tree, self._arch, self._sysroot = tree, arch, sysroot

    def place(self, name: str) -> PlacedCommand:
        path = self._place_path(name) if "/" in name else self._place_name(name)
        return self.complete(path, label=name)

    def complete(self, path: str, label: str, depth: int = 0) -> PlacedCommand:
        """Check a file that is in the tree, and bring the interpreters that it names."""
        chain: list[str] = []

        def locate(spelled: str) -> str:
            chain.append(self._place_interpreter(spelled) if chain else path)
            if file := self._tree.host_file(chain[-1]):
                return str(file)
            # Anything else is missing, and `resolve_exec` has the words for that.
            return str(self._busybox) if self._is_busybox(chain[-1]) else spelled

        program = resolve_exec(label, (label,), locate, self._arch)
        if len(chain) > 1 and chain[-1].endswith("/env") and self._is_busybox(chain[-1]):
            return replace(self._place_for_env(program.argv[1], label, depth), path=path)
        return PlacedCommand(path, program, self._tree.resolve(chain[-1]))

    def _place_path(self, spelled: str) -> str:
        absolute = os.path.abspath(spelled)  # noqa: PTH100 (links stay: they name multi-call tools)
        in_guest = posixpath.normpath(posixpath.join(WORK, spelled))
        if absolute in ALWAYS_BUSYBOX:
            return absolute
        is_on_host = os.path.lexists(spelled)
        if self._is_provided(in_guest) and (spelled.startswith("/") or not is_on_host):
            return in_guest
        if not is_on_host and self._is_applet_path(in_guest):
            return self._link_to_busybox(in_guest)
        if not os.path.isfile(spelled):  # noqa: PTH113 (Path would drop a trailing slash)
            resolve_exec(spelled, (spelled,))  # Says what it is instead.
        return self._place_host_file(Path(spelled).absolute())

    def _place_name(self, name: str) -> str:
        if name in self._applets:
            return self._link_to_busybox(f"/bin/{name}")
        if copied := self._copied_command(name):
            return copied
        for folder in SEARCH_PATH:
            if file := self._in_sysroot(f"{folder}/{name}"):
                return self._add(file, f"{folder}/{name}")
        if found := shutil.which(name):
            return self._place_host_file(Path(found).absolute())
        raise not_on_path(name, "command not found in busybox, the copies or on PATH")

    def _place_interpreter(self, spelled: str) -> str:
        path = posixpath.join(WORK, spelled)
        if path in ALWAYS_BUSYBOX or self._is_provided(path):
            return path
        if path in BUSYBOX_AS_INTERPRETER:
            return self._link_to_busybox(path)
        if (file := self._in_sysroot(path) or Path(spelled).absolute()).is_file():
            return self._add(file, path)
        return self._link_to_busybox(path) if self._is_applet_path(path) else path

    def _place_for_env(self, name: str, script: str, depth: int) -> PlacedCommand:
        """Bring the interpreter that `#!/usr/bin/env NAME` will look for."""
        if name == script or name.startswith("-") or len(name.split()) > 1 or depth > MAX_SCRIPTS:
            raise ProgramNotRunnable(
                f"{script}: busybox's env can't run its #! line: "
                "name just an interpreter there, or put the interpreter before the script"
            )
        path = self._place_interpreter(name) if "/" in name else self._place_name(name)
        if "/" not in name and posixpath.dirname(path) not in SEARCH_PATH:
            self._tree.add(f"/usr/bin/{name}", cpio.symlink(path))
        return self.complete(path, name, depth + 1)

    def _place_host_file(self, file: Path) -> str:
        for path, copied in self._tree.host_files().items():
            if posixpath.basename(path) == file.name and copied.samefile(file):
                return path  # Among the files that it came with.
        own = os.path.normpath(file)
        if own in ALWAYS_BUSYBOX:
            return own
        return self._add(file, own if own.startswith(KEEP_THEIR_PATH) else f"{WORK}/{file.name}")

    def _add(self, file: Path, path: str) -> str:
        present = self._tree.host_file(path)
        if present and present.samefile(file):
            return path
        if self._tree.has(path):
            raise EmutraceError(
                f"{file} and a copy would both be {path} in the guest: "
                "give the copy another place with --copy SRC:DST"
            )
        self._tree.add(path, cpio.regular_file(file, 0o755))
        return path

    def _copied_command(self, name: str) -> str | None:
        def rank(path: str) -> tuple[bool, int, str]:
            return posixpath.dirname(path) not in SEARCH_PATH, path.count("/"), path

        namesakes = (path for path in self._tree.entries if posixpath.basename(path) == name)
        for path in sorted(namesakes, key=rank):
            if (file := self._tree.host_file(path)) and os.access(file, os.X_OK):
                return path
        return None

    def _in_sysroot(self, path: str) -> Path | None:
        root = self._sysroot or (self._arch and default_sysroot(self._arch))
        if root and (file := resolve_under(root.absolute(), path)).is_file():
            return file
        return None

    def _link_to_busybox(self, path: str) -> str:
        if path not in ALWAYS_BUSYBOX and not self._tree.has(path):
            self._tree.add(path, cpio.symlink(initramfs.BUSYBOX))
        return path

    def _is_provided(self, path: str) -> bool:
        return self._tree.host_file(path) is not None or self._is_busybox(path)

    def _is_busybox(self, path: str) -> bool:
        return self._tree.resolve(path) in ALWAYS_BUSYBOX

    def _is_applet_path(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder in SEARCH_PATH and name in self._applets

    @cached_property
    def _busybox(self) -> Path:
        return fetch_busybox(self._arch or vm_arch(None))

    @cached_property
    def _applets(self) -> frozenset[str]:
        return applets_of(self._busybox) | {"busybox"}
