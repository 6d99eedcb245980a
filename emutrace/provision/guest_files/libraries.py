"""Giving a guest the loader and libraries of its programs, where that loader will look.

The guest has no ld.so.cache. So a library that RPATH or RUNPATH finds on the host goes where the
same path leads in the guest, and any other into the first folder that is built into the loader.
"""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from emutrace.arch import Arch
from emutrace.base.errors import ProgramNotFound, ProgramNotRunnable
from emutrace.provision import remedies
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.file_tree import FileTree
from emutrace.provision.links import resolve_under
from emutrace.provision.sysroot import HOST
from emutrace.symbols.elf import is_elf_for, linkage_of

# glibc opens it by itself, to cancel a thread or to take a backtrace.
UNWINDER = "libgcc_s.so.1"
# glibc's built-in folders stand back to back, each with a slash at its end.
BUILT_IN_FOLDERS = re.compile(rb"\0((?:/[\w./+-]*lib[\w./+-]*/\0)+)")
ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


@dataclass(frozen=True)
class PlacedFile:
    """An ELF file or a folder, as the host and the guest each reach it."""

    host: Path
    guest: str


@dataclass(frozen=True)
class _SearchFolder:
    """One step of a search: where the guest will look, and where the host may have the file."""

    guest: str
    sources: tuple[tuple[Path, str], ...] = ()  # Each a root and a folder in it.


class Linker:
    """Completes the programs that share one loader. It works only with its own C library."""

    def __init__(self, tree: FileTree, arch: Arch, loader: str, sysroot: Path | None) -> None:
        self._tree, self._arch, self._loader = tree, arch, loader
        # As under `run`, what a sysroot lacks comes from the host.
        self._roots = (sysroot, HOST) if sysroot else (HOST,)
        self._linkage_of = cache(linkage_of)
        self._loader_file = tree.host_file(loader) or self._add_loader()

    def complete(self, program: PlacedFile) -> None:
        """Add the libraries that it needs, in the order in which the loader would open them."""
        loaded = {posixpath.basename(self._loader)}
        pending: deque[tuple[PlacedFile, Sequence[_SearchFolder]]] = deque([(program, ())])
        while pending:
            user, inherited = pending.popleft()
            links = self._linkage_of(user.host)
            rpath = inherited if links.runpath else [*self._expand(links.rpath, user), *inherited]
            search = [
                *(() if links.runpath else rpath),
                self._from_environment,
                *self._expand(links.runpath, user),
                *self._system_folders,
            ]
            for name in links.needed:
                if name not in loaded and not self._is_part_of_loader(name):
                    loaded.add(name)
                    library = self._bring(name, search) or self._bring_copied(name)
                    if library is None:
                        raise self._missing(name, user)
                    pending.append((library, rpath))
        if "libc.so.6" in loaded and UNWINDER not in loaded:
            self._bring(UNWINDER, self._system_folders)

    def _add_loader(self) -> Path:
        for root in self._roots:
            if is_elf_for(file := resolve_under(root, self._loader), self._arch):
                self._tree.add(self._loader, cpio.regular_file(file, 0o755))
                return file
        raise ProgramNotFound(
            f"the {self._arch.name} loader {self._loader} was not found: "
            "name a folder that has it with --sysroot"
        )

    def _bring(self, name: str, search: Sequence[_SearchFolder]) -> PlacedFile | None:
        if "/" in name:
            folder, name = posixpath.split(name)
            search = [self._same_in_both(folder)]
        for step in search:
            guest = posixpath.join(step.guest, name)
            present = self._tree.host_file(guest)
            if present and is_elf_for(present, self._arch):
                return PlacedFile(present, guest)
            for root, folder in step.sources:
                path = posixpath.join(folder, name)
                file = Path(path) if root == HOST else resolve_under(root, path)
                if is_elf_for(file, self._arch):
                    return self._place(file, guest)
        return None

    def _bring_copied(self, name: str) -> PlacedFile | None:
        """Let `--copy libfoo.so` be enough, wherever it puts the file."""
        for path in sorted(self._tree.entries):
            file = self._tree.host_file(path) if posixpath.basename(path) == name else None
            if file and is_elf_for(file, self._arch):
                return self._place(file, posixpath.join(self._built_in_folders[0], name))
        return None

    def _place(self, file: Path, guest: str) -> PlacedFile:
        if self._tree.host_file(guest):
            raise ProgramNotRunnable(
                f"the copy at {guest} is no {self._arch.name} library, and hides {file}: "
                "copy it to another place"
            )
        self._tree.add(guest, cpio.regular_file(file, 0o755))
        return PlacedFile(file, guest)

    def _expand(self, paths: Sequence[str], user: PlacedFile) -> Iterator[_SearchFolder]:
        for path in paths:
            if ORIGIN.search(path):
                host, guest = (
                    posixpath.dirname(own).join(ORIGIN.split(path))
                    for own in (str(user.host), user.guest)
                )
                yield _SearchFolder(guest, ((HOST, host),))
            else:
                yield self._same_in_both(path)

    def _same_in_both(self, folder: str) -> _SearchFolder:
        roots = self._roots if folder.startswith("/") else (HOST,)
        return _SearchFolder(folder, tuple((root, str(Path(folder).absolute())) for root in roots))

    @cached_property
    def _from_environment(self) -> _SearchFolder:
        folders = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        sources = tuple((HOST, str(Path(folder).absolute())) for folder in folders)
        return _SearchFolder(self._built_in_folders[0], sources)

    @cached_property
    def _system_folders(self) -> list[_SearchFolder]:
        names = (f"lib/{self._arch.triplet}", f"lib{self._arch.bits}", "lib")
        usual = [f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in names]
        sources = tuple(
            (root, folder)
            for root in self._roots
            for folder in (*self._configured_folders(root), *self._built_in_folders, *usual)
        )
        # What the user copied into any of them comes before what the host has.
        copied = map(_SearchFolder, self._built_in_folders)
        return [*copied, _SearchFolder(self._built_in_folders[0], sources)]

    @cached_property
    def _built_in_folders(self) -> list[str]:
        lists = BUILT_IN_FOLDERS.findall(self._loader_file.read_bytes())
        longest = max(lists, key=lambda found: found.count(0), default=b"/lib/\0/usr/lib/\0")
        return [folder.rstrip("/") for folder in longest.decode().split("\0")[:-1]]

    def _configured_folders(self, root: Path) -> list[str]:
        # They would offer glibc's libraries, which musl can't load.
        return [] if self._is_musl else list(_read_ld_so_conf(root, "/etc/ld.so.conf", set()))

    @property
    def _is_musl(self) -> bool:
        return "musl" in self._loader

    def _is_part_of_loader(self, name: str) -> bool:
        return self._is_musl and name.startswith("libc.")

    def _missing(self, name: str, user: PlacedFile) -> ProgramNotFound:
        advice = "add it with --copy, or name a folder that has it with --sysroot"
        if self._roots[0] != HOST and (command := remedies.for_sysroot(self._arch).command):
            advice += f", or run `{command} --with PACKAGE`"
        return ProgramNotFound(
            f"{user.host} needs the {self._arch.name} library {name}, which was not found: {advice}"
        )


def _read_ld_so_conf(root: Path, path: str, seen: set[str]) -> Iterator[str]:
    if path in seen:
        return
    seen.add(path)
    text = ""
    with suppress(OSError):
        text = os.fsdecode(resolve_under(root, path).read_bytes())
    for line in text.splitlines():
        words = line.partition("#")[0].split()
        if words[:1] != ["include"]:
            yield from (word for word in words if word.startswith("/"))
            continue
        for pattern in words[1:]:
            relative = posixpath.join(posixpath.dirname(path), pattern).lstrip("/")
            for file in sorted(root.glob(relative)) if relative else ():
                yield from _read_ld_so_conf(root, f"/{file.relative_to(root)}", seen)
