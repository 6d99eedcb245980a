"""Getting the archive of a current QEMU's source, from Debian or from its makers."""

import hashlib
import os
import urllib.request
from http.client import HTTPException
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.provision import remedies
from emutrace.provision.debian import Unpacker

# A later series may change the plugin interface: see NEWEST_API in plugins/arena.h.
SERIES = "11.1."
RELEASE = "qemu-11.1.3.tar.xz"
RELEASE_SHA256 = "5a8289c7940dc77d3873c81a6c29ba3afe1446fc9d36e77fa1658cdbecb84b22"
RELEASES = "https://download.qemu.org"
DEBIAN_SUITE = "trixie-backports"
PATIENCE_SECONDS = 60
CHUNK_BYTES = 1 << 20
REPORT_BYTES = 32 << 20
MAX_BYTES = 512 << 20


def get_source(unpacker: Unpacker) -> Path:
    """Debian's archive comes first, since it is a quarter of the size."""
    if remedies.can_fetch():
        try:
            return _from_debian(unpacker)
        except EmutraceError as error:
            unpacker.remark(str(error))
    return _from_release(unpacker)


def _from_debian(unpacker: Unpacker) -> Path:
    unpacker.remark(f"fetching QEMU's source from Debian {DEBIAN_SUITE}")
    with unpacker.archive(DEBIAN_SUITE, None, sources=True) as archive:
        version = archive.source_version("qemu")
        if not version.startswith(SERIES):
            raise EmutraceError(f"Debian has QEMU {version}, and emutrace builds {SERIES}x")
        return archive.source("qemu")


def _from_release(unpacker: Unpacker) -> Path:
    address = f"{(os.environ.get('EMUTRACE_QEMU_MIRROR') or RELEASES).rstrip('/')}/{RELEASE}"
    otherwise = f"name another server in EMUTRACE_QEMU_MIRROR, or give {RELEASE} with --source"
    unpacker.remark(f"downloading {address}")
    path, digest = unpacker.scratch / RELEASE, hashlib.sha256()
    try:
        with (
            urllib.request.urlopen(address, timeout=PATIENCE_SECONDS) as reply,
            path.open("wb") as file,
        ):
            while file.tell() < MAX_BYTES and (chunk := reply.read(CHUNK_BYTES)):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() % REPORT_BYTES == 0:
                    unpacker.remark(f"downloaded {file.tell() >> 20} MiB")
    except (OSError, ValueError, HTTPException) as error:
        raise EmutraceError(
            f"downloading {address} failed ({getattr(error, 'reason', error)}): "
            f"check the network and the free space, {otherwise}"
        ) from None
    if digest.hexdigest() != RELEASE_SHA256:
        raise EmutraceError(
            f"{address} is not the release (its SHA-256 is {digest.hexdigest()}): "
            f"try again, {otherwise}"
        )
    return path
