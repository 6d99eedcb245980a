"""How a recording holds its guest: a bundle in which the user's files are zeros, and then the
contents of each file from the moment when it was first read."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Annotated, TypedDict

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.limits import LONGEST_TIMEOUT
from emutrace.base.output import StrPath
from emutrace.format import chunks, shapes
from emutrace.format.chunks import ChunkKind, ChunkWriter
from emutrace.format.shapes import within
from emutrace.replay.unbundling import Patch, Unbundled, open_bundle, with_our_variables
from emutrace.vm.emulator import scratch_file

PIECE_BYTES = 1 << 23
ByteCount = Annotated[int, within(0, 2**63 - 1)]


class _PatchPlace(TypedDict):
    member: Annotated[str, ("initramfs", "image", "payload").__contains__]
    offset: ByteCount


class GuestEnd(TypedDict):
    was_ended: bool  # By the host, and so at no instruction that would repeat.
    seconds: Annotated[float, lambda seconds: 0 <= seconds <= LONGEST_TIMEOUT]
    output_sizes: tuple[ByteCount, ByteCount]  # Of stdout and stderr.
    output_digest: str  # "" if the output may spell a secret.


def store_bundle(file: ChunkWriter, bundle: IO[bytes]) -> None:
    bundle.seek(0)
    while piece := bundle.read(PIECE_BYTES):
        file.write(ChunkKind.BUNDLE, chunks.pack(piece))


def store_contents(file: ChunkWriter, member: str, source: IO[bytes], span: range) -> None:
    for offset in span[::PIECE_BYTES]:
        place = _PatchPlace(member=member, offset=offset)
        piece = os.pread(source.fileno(), min(PIECE_BYTES, span.stop - offset), offset)
        file.write(ChunkKind.CONTENTS, chunks.pack(chunks.to_json(place), piece))


def guest_of(recording: RecordedRun, qemu: StrPath | None, resources: ExitStack) -> Unbundled:
    file, bundle = recording.reader.file, scratch_file(resources)
    for chunk in file.of_kind(ChunkKind.BUNDLE):
        bundle.write(file.parts(chunk)[0])
    bundle.seek(0, io.SEEK_SET)
    shown, chosen = f"the guest in {recording.path}", Path(qemu) if qemu else None
    opened = open_bundle(bundle, shown, chosen, resources, patches=_patches(recording))
    return with_our_variables(opened)


def end_of(recording: RecordedRun) -> GuestEnd | None:
    """None if the recording was cut off."""
    end: GuestEnd | None = recording.reader.last_json(ChunkKind.GUEST_END, GuestEnd)
    return end


def _patches(recording: RecordedRun) -> Iterator[Patch]:
    def decode(parts: Sequence[bytes]) -> Patch:
        shapes.require(len(parts) > 1)
        place = shapes.parse(parts[0], _PatchPlace)
        return Patch(place["member"], place["offset"], parts[1])

    file = recording.reader.file
    return (file.load(chunk, decode) for chunk in file.of_kind(ChunkKind.CONTENTS))
