"""Output files that leave an earlier one intact until the new one is worth having."""

import errno
import os
from pathlib import Path
from types import TracebackType

from emutrace.errors import EmutraceError


class Output:
    """A file written under a temporary name. Unless it is published, closing removes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_published = False
        try:
            self._target = path.resolve()
            self._draft = self._target.with_name(f".emutrace-{os.urandom(6).hex()}")
            if self._target.is_dir():
                raise OSError(errno.EISDIR, "it is a folder")
            if path.exists() and not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
            # A pipe or a device is written in place.
            self.is_published = path.exists() and not path.is_file()
            self._file = path.open("wb", 0) if self.is_published else self._draft.open("xb", 0)
        except (OSError, ValueError) as error:
            raise self._failure(error) from None

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise self._failure(error) from None

    def publish(self) -> None:
        """Take the final name. Writing may go on."""
        if not self.is_published:
            self._draft.replace(self._target)
            self.is_published = True

    def __enter__(self) -> "Output":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._file.close()
        if not self.is_published:
            self._draft.unlink(missing_ok=True)

    def _failure(self, error: Exception) -> EmutraceError:
        is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if is_full else "choose another place with -o"
        cause = getattr(error, "strerror", error)
        return EmutraceError(f"cannot write {self.path} ({cause}): {remedy}")
