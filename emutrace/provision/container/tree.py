"""The file tree that the layers add up to, kept in memory.

No name from a layer reaches the disk until all layers are applied. By then each is one plain
name in a real folder, so no link and no `..` can lead a write elsewhere.
"""

import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from emutrace.provision import links
from emutrace.provision.container import limits
from emutrace.provision.container.entries import EntryKind, ImageEntry
from emutrace.provision.container.limits import damaged, require_at_most

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
IMPLIED_FOLDER = ImageEntry("", EntryKind.FOLDER, 0o755)


@dataclass(eq=False, slots=True)
class Inode:
    entry: ImageEntry  # Its path is where the layer put it; hard links give a node several.
    contents: int | None = None  # The number of the spooled file.
    children: dict[str, "Inode"] | None = None


@dataclass(frozen=True, slots=True)
class LayerChange:
    path: str
    node: Inode | None = None  # Absent for a whiteout and for a hard link.
    linked_to: str | None = None


class LayeredTree:
    def __init__(self) -> None:
        self._root = Inode(IMPLIED_FOLDER, children={})
        self._count = 0

    def count_entry(self) -> None:
        self._count += 1
        require_at_most(self._count, limits.MAX_ENTRIES, "files in its layers")

    def apply(self, layer: Sequence[LayerChange]) -> None:
        """Whiteouts go first, wherever they stand: they hide only what lower layers hold."""
        added = {change.path for change in layer if change.node or change.linked_to}
        for change in layer:
            if not (change.node or change.linked_to):
                self._white_out(change.path, added)
        for change in layer:
            if change.node or change.linked_to:
                self._clear_the_way(change.path, added)
            if change.node:
                self._put(change.path, change.node)
            elif change.linked_to:
                self._put(change.path, self._link_source(change.path, change.linked_to))

    def add_folder(self, path: str) -> None:
        """Unless something is there."""
        path = links.resolve(path, self._read_link)
        if self._find(path) is None:
            self._put(path, Inode(IMPLIED_FOLDER))

    def walk(self) -> Iterator[tuple[ImageEntry, Inode]]:
        """Give every entry, sorted, and each folder before what it holds."""
        counts = Counter(node for _, node in self._nodes("/", self._root))
        inodes = {node: number for number, node in enumerate(counts, 1)}
        for path, node in self._nodes("/", self._root):
            yield replace(node.entry, path=path, inode=inodes[node], links=counts[node]), node

    def _nodes(self, path: str, node: Inode) -> Iterator[tuple[str, Inode]]:
        yield path, node
        for name, child in sorted((node.children or {}).items()):
            yield from self._nodes(posixpath.join(path, name), child)

    def _white_out(self, path: str, added: set[str]) -> None:
        folder, name = posixpath.split(path)
        # Where this layer puts a folder in place of a link, the link's target is not meant.
        folder = links.resolve(folder, lambda at: None if at in added else self._read_link(at))
        node = self._find(folder)
        if node and node.children:
            if name == OPAQUE:
                node.children.clear()
            else:
                node.children.pop(name.removeprefix(WHITEOUT), None)

    def _clear_the_way(self, path: str, added: set[str]) -> None:
        """A folder that a layer only implies still hides a lower layer's file."""
        node, above = self._root, ""
        for name in path.split("/")[1:-1]:
            above, children = f"{above}/{name}", node.children or {}
            if name not in children:
                return
            node = children[name]
            if node.entry.kind is EntryKind.FILE and above not in added:
                del children[name]

    def _link_source(self, path: str, linked_to: str) -> Inode:
        node = self._find(self._real(linked_to))
        if node is None or node.entry.kind is EntryKind.FOLDER:
            raise damaged(f"{path} is a hard link to {linked_to}, which is no file of the image")
        return node

    def _put(self, path: str, node: Inode) -> None:
        if path == "/":
            if node.entry.kind is not EntryKind.FOLDER:
                raise damaged("its root is no folder")
            self._root.entry = node.entry
            return
        path = self._real(path)
        _require_short(os.fsencode(path))
        *folders, name = path[1:].split("/")
        siblings = self._make_folders(folders, path)
        old = siblings.get(name)
        if node.entry.kind is EntryKind.FOLDER:
            node.children = old.children if old and old.children else {}
        siblings[name] = node

    def _make_folders(self, names: list[str], path: str) -> dict[str, Inode]:
        children = self._root.children
        for name in names:
            if children is None:
                break
            if name not in children:
                self.count_entry()
                children[name] = Inode(IMPLIED_FOLDER, children={})
            children = children[name].children
        if children is None:
            raise damaged(f"{path} lies inside something that is no folder")
        return children

    def _real(self, path: str) -> str:
        folder, name = posixpath.split(path)
        return posixpath.join(links.resolve(folder, self._read_link), name)

    def _find(self, path: str) -> Inode | None:
        node: Inode | None = self._root
        for name in filter(None, path.split("/")):
            node = node.children.get(name) if node and node.children else None
        return node

    def _read_link(self, path: str) -> str | None:
        node = self._find(path)
        return node.entry.target if node and node.entry.kind is EntryKind.SYMLINK else None


def _require_short(path: bytes) -> None:
    require_at_most(path.count(b"/"), limits.MAX_DEPTH, "folders in one path")
    require_at_most(len(path), limits.MAX_PATH_BYTES, "bytes in one path")
    require_at_most(max(map(len, path.split(b"/"))), limits.MAX_NAME_BYTES, "bytes in one name")
