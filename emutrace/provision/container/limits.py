"""What an image may ask of us. Real images stay far below all of these."""

from emutrace.base.errors import EmutraceError

MAX_BYTES = 200 * 10**9  # Of an archive, of a layer, and of the files of all layers together.
MAX_ENTRIES = 3_000_000  # In all layers together.
MAX_LAYERS = 1000
MAX_MANIFESTS = 1000
MAX_ARCHIVE_MEMBERS = 100_000
MAX_METADATA_BYTES = 16 << 20  # Of one JSON document or tar header.
MAX_PATH_BYTES = 4095
MAX_NAME_BYTES = 255
MAX_DEPTH = 256


class BadImage(EmutraceError):
    """An image is damaged, malformed or past a limit."""


def damaged(reason: str) -> BadImage:
    return BadImage(f"{reason}: save or build the image again")


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadImage(f"it has more than {limit:,} {what}: use a smaller image")
