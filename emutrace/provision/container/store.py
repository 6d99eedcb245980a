"""The images in the cache: one tree per digest, and a memory of which source gave which."""

import hashlib
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from emutrace.arch import Arch
from emutrace.base import cache
from emutrace.base.cache import cache_folder
from emutrace.base.text import Remark
from emutrace.provision.container.archive import ImageArchive
from emutrace.provision.container.image import ContainerImage
from emutrace.provision.container.manifests import choose_manifest
from emutrace.provision.container.unpack import unpack

LAYOUT = 2  # Raise it when an image would be unpacked differently.


def images_folder() -> Path:
    return cache_folder() / "images"


def add(archive: ImageArchive, arch: Arch | None, remark: Remark) -> ContainerImage:
    manifest = choose_manifest(archive, arch)
    tree = _tree(manifest.config.digest)
    cache.make_tree(
        tree,
        tree.exists,
        lambda draft, scratch, _: unpack(archive, manifest, draft, scratch, remark),
        lambda: remark("waiting for another run to unpack the image"),
    )
    return ContainerImage(tree)


def recall(source: str, arch: Arch | None) -> ContainerImage | None:
    """`source` is any text that changes whenever the image behind it may have."""
    shortcut = _shortcut(source, arch)
    return ContainerImage(shortcut) if shortcut.exists() else None


def remember(source: str, arch: Arch | None, image: ContainerImage) -> None:
    with suppress(OSError):  # Another run was first, or the cache is read-only.
        _shortcut(source, arch).symlink_to(_tree(image.digest).name)


def scratch_file() -> IO[bytes]:
    """In the cache, because /tmp is often held in memory. It has no name, so none is left."""
    images_folder().mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=images_folder())


def _tree(digest: str) -> Path:
    return images_folder() / f"{digest.replace(':', '-')}-{LAYOUT}"


def _shortcut(source: str, arch: Arch | None) -> Path:
    key = ascii((LAYOUT, source, arch.name if arch else None)).encode()
    return images_folder() / f".source-{hashlib.sha256(key).hexdigest()}"
