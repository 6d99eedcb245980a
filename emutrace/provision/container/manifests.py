"""Finding the images in an archive, and choosing one."""

import io
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError
from emutrace.provision.container import limits
from emutrace.provision.container.archive import ImageArchive
from emutrace.provision.container.config import Config
from emutrace.provision.container.documents import field, parse, text, texts
from emutrace.provision.container.limits import BadImage, damaged, require_at_most
from emutrace.provision.container.streams import HashingReader, reporting_damage

OCI_INDEX, DOCKER_MANIFEST = "index.json", "manifest.json"
INDEX_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
CONFIG_TYPES = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
ANY_DIGEST = re.compile(r"[a-z0-9][a-z0-9+._-]{0,63}:[\w=-]{1,255}", re.ASCII)


@dataclass(frozen=True)
class Blob:
    name: str
    digest: str | None  # Of the bytes as they are stored, if the archive states it.


@dataclass(frozen=True)
class ImageManifest:
    config: Config
    layers: tuple[Blob, ...]
    origin: int  # Which entry of the archive's top list it came from.
    listed_variant: str = ""  # An index may state it where the configuration does not.

    @property
    def is_usual_variant(self) -> bool:
        variant = self.listed_variant or self.config.variant
        return variant in ("", self.config.arch and self.config.arch.docker_variant)

    def is_whole_in(self, archive: ImageArchive) -> bool:
        """An engine saves the manifests of all platforms, but only the layers that it has."""
        return all(archive.has(blob.name) for blob in self.layers)


def choose_manifest(archive: ImageArchive, arch: Arch | None) -> ImageManifest:
    """Without `arch`, take the only architecture there is, or else the host's."""
    manifests = _manifests(archive)
    whole = [each for each in manifests if each.is_whole_in(archive)]
    for candidates in (whole, manifests):
        if matching := _for_arch(candidates, arch):
            return _only_image(matching)
    if not manifests:
        raise damaged("it holds no image")
    held = ", ".join(sorted({each.config.platform for each in manifests} - {"unknown/unknown"}))
    if not any(each.config.arch for each in manifests):
        raise EmutraceError(f"it is for {held}, which is not supported: use another build of it")
    if arch:
        raise EmutraceError(f"it is for {held}, not {arch.name}: correct --arch, or leave it out")
    raise EmutraceError(f"it is for {held}: choose one with --arch")


def held_architectures(archive: ImageArchive) -> list[Arch]:
    """Give the supported ones whose layers are all there."""
    whole = (each for each in _manifests(archive) if each.is_whole_in(archive))
    return list(dict.fromkeys(each.config.arch for each in whole if each.config.arch))


def _for_arch(manifests: list[ImageManifest], arch: Arch | None) -> list[ImageManifest]:
    if arch is None:
        held = {each.config.arch for each in manifests if each.config.arch}
        hosts = (each for each in held if platform.machine() in (each.name, *each.aliases))
        arch = next(iter(held) if len(held) == 1 else hosts, None)
    return [each for each in manifests if arch and each.config.arch is arch]


def _only_image(matching: list[ImageManifest]) -> ImageManifest:
    """Within one index the first match wins, as the OCI specification says."""
    first, *others = [each for each in matching if each.is_usual_variant] or matching
    if any(each.origin != first.origin and each.config != first.config for each in others):
        raise EmutraceError(f"it holds several images for {first.config.platform}: save only one")
    if first.config.root_type not in ("", "layers"):
        raise damaged(f"its root is of the unknown type {first.config.root_type[:80]!r}")
    require_at_most(len(first.layers), limits.MAX_LAYERS, "layers")
    if len(first.layers) != len(first.config.layer_digests):
        raise damaged("its manifest and its configuration list different numbers of layers")
    return first


def _manifests(archive: ImageArchive) -> list[ImageManifest]:
    if not (archive.has(OCI_INDEX) or archive.has(DOCKER_MANIFEST)):
        raise BadImage(
            f"it has neither {OCI_INDEX} nor {DOCKER_MANIFEST}: "
            "write the image with `docker save`, not `docker export`"
        )
    indexed = list(_oci_manifests(archive)) if archive.has(OCI_INDEX) else []
    # Docker 25.0 writes both lists, but its index may lack the image or name the wrong layers.
    if archive.has(DOCKER_MANIFEST) and not any(each.is_whole_in(archive) for each in indexed):
        return list(_docker_manifests(archive))
    return indexed


def _oci_manifests(archive: ImageArchive) -> Iterator[ImageManifest]:
    top = field(_document(archive, Blob(OCI_INDEX, None)), "manifests", [])
    waiting, count = list(enumerate(top))[::-1], 0
    while waiting:
        require_at_most((count := count + 1) + len(waiting), limits.MAX_MANIFESTS, "manifests")
        origin, descriptor = waiting.pop()
        kind = text(descriptor, "mediaType")
        if kind not in (*INDEX_TYPES, *MANIFEST_TYPES) or not archive.has(_blob(descriptor).name):
            continue
        document = _document(archive, _blob(descriptor))
        if kind in INDEX_TYPES:
            waiting += [(origin, each) for each in reversed(field(document, "manifests", []))]
            continue
        config = field(document, "config", {})
        if text(config, "mediaType") in CONFIG_TYPES and archive.has(_blob(config).name):
            layers = tuple(map(_blob, field(document, "layers", [])))
            variant = text(field(descriptor, "platform", {}), "variant")
            yield ImageManifest(
                Config.parse(_read(archive, _blob(config))), layers, origin, variant
            )


def _docker_manifests(archive: ImageArchive) -> Iterator[ImageManifest]:
    listed = _document(archive, Blob(DOCKER_MANIFEST, None))
    if not isinstance(listed, list):
        raise damaged(f"its {DOCKER_MANIFEST} is no list")
    require_at_most(len(listed), limits.MAX_MANIFESTS, "manifests")
    for origin, each in enumerate(listed):
        name = text(each, "Config")
        stated = re.search(r"\b([0-9a-f]{64})(\.json)?$", name)
        config = Config.parse(_read(archive, Blob(name, f"sha256:{stated[1]}" if stated else None)))
        yield ImageManifest(
            config, tuple(Blob(layer, None) for layer in texts(each, "Layers")), origin
        )


def _blob(descriptor: object) -> Blob:
    """The digest may be of any algorithm, until the blob is read."""
    digest = text(descriptor, "digest")
    if not ANY_DIGEST.fullmatch(digest):
        raise damaged(f"{digest[:80]!r} is no digest")
    return Blob(f"blobs/{digest.replace(':', '/')}", digest)


def _document(archive: ImageArchive, blob: Blob) -> object:
    return parse(_read(archive, blob), blob.name)


def _read(archive: ImageArchive, blob: Blob) -> bytes:
    with archive.open(blob.name) as file, reporting_damage(blob.name):
        raw = file.read(limits.MAX_METADATA_BYTES)
        size = len(raw) + len(file.read(1))
    require_at_most(size, limits.MAX_METADATA_BYTES, f"bytes in {blob.name}")
    HashingReader(io.BytesIO(raw), blob.digest).verify(blob.name)
    return raw
