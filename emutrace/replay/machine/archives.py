"""The files in a guest's archives: which of them a run read, and the guest with only some."""

import hashlib
import json
import posixpath
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from threading import Event
from typing import IO, NamedTuple

from emutrace.base.text import Remark, shown_words
from emutrace.provision.guest_files import cpio
from emutrace.vm import launch
from emutrace.vm.guest import Guest, archive_in, written
from emutrace.vm.run import run_untraced
from emutrace.vm.snapshots import forget_snapshot

IN_ORDER = ("initrd", "initramfs", "image", "payload")  # Fields of a guest, as they are unpacked.
OURS = "initramfs"


class File(NamedTuple):
    archive: str
    path: str
    member: cpio.Member


class Archives:
    def __init__(self, guest: Guest, resources: ExitStack) -> None:
        self._guest, self._resources = guest, resources
        given = ((name, getattr(guest, name)) for name in IN_ORDER)
        self._copies = {name: written(each, resources) for name, each in given if each}
        self._files = [file for name in self._copies for file in self._files_in(name)]
        # Those that have contents of the user's.
        self.users = [
            each
            for each in self._files
            if each.member.size and each.archive != OURS and each.path != launch.SCRIPT
        ]

    def _files_in(self, archive: str) -> Iterator[File]:
        (file := self._copies[archive]).seek(0)
        for member in cpio.members_in(file):
            if stat.S_ISREG(member.mode):
                yield File(archive, posixpath.normpath("/" + member.name.lstrip("/")), member)

    def files_at(self, inodes: Collection[str], remark: Remark) -> frozenset[File]:
        known = self.by_inode(remark) if inodes else {}
        return frozenset(known[each] for each in inodes if each in known)

    def copy_of(self, archive: str) -> IO[bytes]:
        return self._copies[archive]

    def by_inode(self, remark: Remark) -> dict[str, File]:
        """A guest gives its files the same inodes in every run, so one run can tell the user's.

        So links and renames need no following. A later file may have taken an earlier one's place.
        """
        if not self.users:
            return {}
        latest = {each.path: each for each in self._files}
        asking = replace(self._guest, last_archive=launch.inode_listing(latest), tick_limit=0)
        answer = run_untraced(asking, None, remark, Event(), kept_bytes=1 << 31).stdout
        inode_of = dict(launch.listed_inodes(answer))
        named = zip(shown_words(latest), latest.values(), strict=True)
        with_contents = {inode_of.get(path): each for path, each in named if each.member.size}
        users = set(self.users)
        return {inode: each for inode, each in with_contents.items() if inode and each in users}

    def guest_with(self, kept: Collection[File]) -> Guest:
        """The user's other files have zeros for contents."""
        left_out = sorted(set(self.users).difference(kept))
        archives = {
            name: partial(self._write, name, [e.member for e in left_out if e.archive == name])
            for name in self._copies
        }
        guest = replace(self._guest, **archives)  # type: ignore[arg-type]
        if in_snapshot := [each for each in left_out if each.archive != "payload"]:
            digest = hashlib.blake2b(json.dumps(in_snapshot).encode()).hexdigest()
            guest = replace(guest, identity=guest.identity + digest)
            self._resources.callback(forget_snapshot, guest)  # No later run is likely to want it.
        return guest

    def _write(self, archive: str, left_out: list[cpio.Member], file: IO[bytes]) -> None:
        start = file.tell()
        archive_in(self._copies[archive])(file)
        end = file.tell()
        for member in left_out:
            file.seek(start + member.start)
            for done in range(0, member.size, cpio.PIECE_BYTES):
                file.write(bytes(min(cpio.PIECE_BYTES, member.size - done)))
        file.seek(end)
