"""From an image's layers to its files on disk, as far as an ordinary user can make them."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from emutrace.base.text import Remark
from emutrace.provision.container.archive import ImageArchive
from emutrace.provision.container.entries import EntryKind, ImageEntry, write_entries
from emutrace.provision.container.image import CONFIG, ENTRIES, ROOT
from emutrace.provision.container.layers import LayerReader
from emutrace.provision.container.manifests import ImageManifest
from emutrace.provision.container.streams import HashingReader, require_digest
from emutrace.provision.container.tree import LayeredTree

DEVICES = (EntryKind.CHARACTER_DEVICE, EntryKind.BLOCK_DEVICE)


def unpack(
    archive: ImageArchive, manifest: ImageManifest, draft: Path, spool: Path, remark: Remark
) -> None:
    draft.chmod(0o700)  # An image has folders that anyone may write to.
    tree = LayeredTree()
    reader = LayerReader(spool, tree.count_entry)
    layers = zip(manifest.layers, manifest.config.layer_digests, strict=True)
    for number, (blob, digest) in enumerate(layers, 1):
        remark(f"unpacking layer {number} of {len(manifest.layers)}")
        with archive.open(blob.name) as file:
            stored = HashingReader(file, blob.digest)
            tree.apply(reader.read(stored, require_digest(digest), f"layer {number}"))
    for volume in manifest.config.volumes:
        tree.add_folder(volume)
    write_entries(draft / ENTRIES, _create_files(tree, draft / ROOT, spool))
    (draft / CONFIG).write_bytes(manifest.config.raw)


def _create_files(tree: LayeredTree, root: Path, spool: Path) -> Iterator[ImageEntry]:
    """No call here replaces a name or follows a link that is already there."""
    folders = []
    for entry, node in tree.walk():
        yield entry
        place = root / entry.path[1:]
        if entry.kind in DEVICES:
            continue
        if entry.kind is EntryKind.FOLDER:
            place.mkdir()
            folders.append(entry)
            continue
        if entry.kind is EntryKind.SYMLINK:
            place.symlink_to(entry.target)
        elif entry.kind is EntryKind.FIFO:
            os.mkfifo(place)
        else:
            place.hardlink_to(spool / str(node.contents))
        _set_attributes(place, entry)
    for entry in folders:  # Filling a folder changes its time.
        _set_attributes(root / entry.path[1:], entry)


def _set_attributes(place: Path, entry: ImageEntry) -> None:
    """We must be able to read and remove everything, and nothing may run with our rights."""
    if entry.kind is not EntryKind.SYMLINK:
        ours = stat.S_IRWXU if entry.kind is EntryKind.FOLDER else stat.S_IRUSR
        if entry.mode & (stat.S_IXGRP | stat.S_IXOTH):
            ours |= stat.S_IXUSR
        place.chmod((entry.mode | ours) & ~(stat.S_ISUID | stat.S_ISGID))
    os.utime(place, (entry.mtime, entry.mtime), follow_symlinks=False)
