"""From what the user gave as --image to an unpacked image."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from emutrace.arch import Arch, by_name
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark, say_nothing
from emutrace.provision.container import store, streams
from emutrace.provision.container.archive import FolderArchive, open_tar
from emutrace.provision.container.image import ContainerImage
from emutrace.provision.container.manifests import held_architectures

SPELLED_AS_PATH = re.compile(r"^[./~]|/$|\.(tar|tgz|tar\.(gz|zst|xz|bz2))$")


def open_image(ref: str, arch: str | None = None, remark: Remark = say_nothing) -> ContainerImage:
    """`ref` is the path of an archive or an OCI folder, or else a name for a Docker engine."""
    wanted = None if arch is None else by_name(arch)
    try:
        if _is_path(ref):
            return _from_path(Path(ref), wanted, remark)
        from emutrace.provision.container.engine import from_engine

        return from_engine(ref, wanted, remark)
    except EmutraceError as error:
        raise type(error)(f"image {ref}: {error}") from None
    except OSError as error:
        raise EmutraceError(
            f"image {ref} can't be unpacked into {store.images_folder()} ({error.strerror}): "
            "make room there, or set EMUTRACE_CACHE to a folder of your own"
        ) from None


def architectures(ref: str) -> list[Arch]:
    """Give those of an archive or an OCI folder."""
    path = Path(ref)
    try:
        if not _is_path(ref):
            raise EmutraceError("an engine does not list architectures: give --arch for each")
        if path.is_dir():
            return held_architectures(FolderArchive(path))
        if not path.is_file():
            raise EmutraceError("it is no regular file: save the image, and give that path")
        with path.open("rb") as file, ExitStack() as stack:
            is_compressed = streams.is_compressed(os.pread(file.fileno(), streams.MAGIC_BYTES, 0))
            plain = stack.enter_context(_seekable(file)) if is_compressed else file
            return held_architectures(stack.enter_context(open_tar(plain)))
    except EmutraceError as error:
        raise type(error)(f"image {ref}: {error}") from None


def _is_path(ref: str) -> bool:
    """A checkout may well have a folder called `debian` or `python`, which is not meant."""
    if SPELLED_AS_PATH.search(ref):
        return True
    if os.path.isdir(ref):  # noqa: PTH112 (Path raises for a name that is too long)
        return os.path.lexists(Path(ref, "oci-layout"))
    return os.path.lexists(ref)


def _from_path(path: Path, arch: Arch | None, remark: Remark) -> ContainerImage:
    try:
        file = None if path.is_dir() else path.open("rb")
    except OSError as error:
        raise EmutraceError(f"it can't be read ({error.strerror}): check the path") from None
    if file is None:
        return store.add(FolderArchive(path), arch, remark)
    with file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return _from_stream(file, arch, remark)
        if not streams.is_compressed(os.pread(file.fileno(), streams.MAGIC_BYTES, 0)):
            with open_tar(file) as archive:
                return store.add(archive, arch, remark)
        # Its digest is known only once all of it is decompressed.
        source = f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
        image = store.recall(source, arch) or _from_stream(file, arch, remark)
        store.remember(source, arch, image)
        return image


def _from_stream(stream: IO[bytes], arch: Arch | None, remark: Remark) -> ContainerImage:
    remark("reading the image's archive")
    with _seekable(stream) as file, open_tar(file) as archive:
        return store.add(archive, arch, remark)


@contextmanager
def _seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Manifests come last in an archive and layers in any order, so it has to be able to seek."""
    with store.scratch_file() as file:
        with streams.reporting_damage("its archive"):
            plain = streams.HashingReader(streams.decompressed(streams.HashingReader(stream)))
            while chunk := plain.read(streams.CHUNK):
                file.write(chunk)
        yield file
