"""A bundle: a guest's inputs in one ZIP file, each member but the manifest packed with zstd.

It holds no snapshot, since QEMU trusts those. A replay boots the kernel again.
"""

import hashlib
import io
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

import zstandard

from emutrace.base import cache, limits
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.provision.qemu.system import firmware_file
from emutrace.replay.manifest import BadBundle, Expected, Manifest, parse_manifest
from emutrace.vm.emulator import scratch_file
from emutrace.vm.guest import Archive, Guest, copy_from

MANIFEST = "manifest.json"
REQUIRED, OPTIONAL = ("kernel", "initramfs", "payload", "last"), ("image", "vmlinux")
LARGEST_MANIFEST, LARGEST_LAST, LARGEST_CONTENTS = 1 << 24, 1 << 20, 16 << 30
PIECE_BYTES = 1 << 20
KEPT_MEMBERS = 48
# zipfile trusts its directory: it may seek to before the start, or meet a feature that it lacks.
DAMAGE = (zstandard.ZstdError, ValueError, EOFError, OSError, OverflowError, NotImplementedError)


def write_bundle(file: IO[bytes], guest: Guest, timeout: float, expected: Expected | None) -> None:
    digests = {}
    with zipfile.ZipFile(file, "w") as bundle:
        for name, write in _members(guest):
            with ExitStack() as resources:
                write(content := scratch_file(resources))
                content.seek(0)
                member = resources.enter_context(bundle.open(name, "w", force_zip64=True))
                with zstandard.ZstdCompressor().stream_writer(member, closefd=False) as packed:
                    digest = _copy(content, packed, LARGEST_CONTENTS)
                if digest is None:
                    raise BadBundle(
                        f"a bundle's members may have {LARGEST_CONTENTS >> 30} GiB each: use less"
                    )
                least = limits.least_packed(content.tell(), limits.ALLOWANCE)
                member.write(limits.padding(packed.tell(), least))
                digests[name] = digest
        facts = (guest.command, guest.seed, timeout, guest.tick_limit, digests, expected)
        manifest = Manifest(guest.qemu.version, guest.hardware, *facts, guest.variables)
        bundle.writestr(MANIFEST, manifest.to_json())


def _members(guest: Guest) -> Iterator[tuple[str, Archive]]:
    yield "kernel", partial(copy_from, guest.kernel_file)
    yield "initramfs", guest.whole_initramfs
    yield "payload", guest.payload
    yield "last", lambda file: shutil.copyfileobj(io.BytesIO(guest.last_archive), file)
    if guest.image:
        yield "image", guest.image
    if guest.vmlinux:
        yield "vmlinux", partial(copy_from, guest.vmlinux)
    for name in guest.hardware.machine.firmware_files:
        if path := firmware_file(guest.qemu, name):
            yield name, partial(copy_from, path)


def read_manifest(file: IO[bytes], shown: str) -> Manifest:
    with _opened(file, shown) as (_, manifest):
        return manifest


def read_bundle(
    file: IO[bytes], shown: str, scratch: Path, keeps: bool = True
) -> tuple[Manifest, Mapping[str, Path]]:
    """Give each member unpacked: in the cache if it `keeps` them and can, or else in `scratch`."""
    with _opened(file, shown) as (bundle, manifest):
        known = {*REQUIRED, *OPTIONAL, *manifest.hardware.machine.firmware_files}
        if not set(REQUIRED) <= manifest.digests.keys() <= known & set(bundle.namelist()):
            raise ValueError("its list of members")
        if sum(each.compress_size for each in bundle.infolist()) > file.seek(0, io.SEEK_END):
            raise ValueError("its members overlap")
        folder = _store(scratch) if keeps else scratch
        return manifest, {
            name: _unpack(bundle, name, folder / digest)
            for name, digest in manifest.digests.items()
        }


@contextmanager
def _opened(file: IO[bytes], shown: str) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    try:
        with zipfile.ZipFile(file) as bundle:
            if MANIFEST not in bundle.namelist():
                raise zipfile.BadZipFile
            if any(each.compress_type or each.flag_bits & 1 for each in bundle.infolist()):
                raise ValueError("it was packed again")
            with bundle.open(MANIFEST) as member:
                yield bundle, parse_manifest(member.read(LARGEST_MANIFEST))
    except zipfile.BadZipFile:
        raise BadBundle(
            f"{shown} is no bundle, or is cut off: give the whole file that `emutrace hunt` wrote"
        ) from None
    except DAMAGE as error:
        raise BadBundle(f"{shown} is damaged ({error}): copy it again") from None


def _store(scratch: Path) -> Path:
    folder = cache.private_folder("bundled")
    with suppress(EmutraceError), Output(folder / "probe"):
        cache.forget_the_oldest(folder, KEPT_MEMBERS)
        return folder
    return scratch


def _unpack(bundle: zipfile.ZipFile, name: str, path: Path) -> Path:
    if not path.exists():
        limit = min(
            LARGEST_LAST if name == "last" else LARGEST_CONTENTS,
            limits.largest_unpacked(bundle.getinfo(name).compress_size, limits.ALLOWANCE),
        )
        with bundle.open(name) as member, Output(path) as output:
            content = zstandard.ZstdDecompressor().stream_reader(member)
            if _copy(content, output, limit) != path.name:
                raise ValueError(name)
            output.publish()
    cache.mark_used(path)
    return path


def _copy(source: IO[bytes], target: "IO[bytes] | Output", limit: int) -> str | None:
    """Give the digest, or None past the limit."""
    digest = hashlib.blake2b(digest_size=16)
    while piece := source.read(PIECE_BYTES):
        if (limit := limit - len(piece)) < 0:
            return None
        digest.update(piece)
        target.write(piece)
    return digest.hexdigest()
