"""Output files that leave an earlier one intact until they are worth having."""

import errno
import os
import re
import shutil
import stat
from contextlib import suppress
from io import FileIO
from pathlib import Path

from emutrace.base.errors import EmutraceError

StrPath = str | os.PathLike[str]

PRIVATE, ORDINARY = 0o600, 0o666  # Nearly all that we write may hold a guest's data.
DESCRIPTOR = re.compile(r"/dev/std(out|err)|(/dev|/proc/self)/fd/\d+")


class Output:
    """A file that gets its name when it is published. Until then, closing removes it."""

    def __init__(self, path: Path, mode: int = PRIVATE, appends: bool = False) -> None:
        self._mode = mode
        try:
            self.rename(path)
            if self._target.is_dir():
                raise OSError(errno.EISDIR, "it is a folder")
            if self._target.is_symlink():
                raise OSError(errno.ELOOP, "it is a loop of symbolic links")
            if path.exists() and not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
            is_stream = DESCRIPTOR.fullmatch(str(path)) or (path.exists() and not path.is_file())
            self._is_in_place = bool(appends or is_stream)
            self._file = self._open(path, os.O_CREAT) if self._is_in_place else self._open_draft()
        except (OSError, ValueError) as error:
            raise self._failure(error) from None

    def rename(self, path: Path) -> None:
        """Choose the name that it is to get."""
        self.path = path
        self._target = Path(os.path.realpath(path))

    def _open(self, path: Path, flags: int) -> FileIO:
        return FileIO(os.open(path, flags | os.O_WRONLY | os.O_APPEND, self._mode), "w")

    def _open_draft(self) -> FileIO:
        """Without a name, the guest cannot see it, and no way of dying leaves it behind."""
        self._draft = draft_beside(self._target)
        try:
            return self._open(self._draft.parent, os.O_TMPFILE)
        except OSError:  # Network file systems have no nameless files.
            return self._open(self._draft, os.O_CREAT | os.O_EXCL)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except BrokenPipeError:
            raise
        except OSError as error:
            raise self._failure(error) from None

    @property
    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    @property
    def is_published(self) -> bool:
        return self._is_in_place or is_at(self.status, self._target)

    def publish(self) -> None:
        """Take the final name, or take it back from a guest that has removed the file or its
        folder, as `make clean` does. Writing may go on."""
        if self.is_published:
            return
        try:
            self._target.parent.mkdir(parents=True, exist_ok=True)
            if not is_at(self.status, self._draft):
                self._name_draft()
            self._draft.replace(self._target)
        except OSError as error:
            raise self._failure(error) from None
        if not is_at(self.status, self.path):  # Our own folder is gone.
            self.path = self._target

    def _name_draft(self) -> None:
        self._draft, number = draft_beside(self._target), self._file.fileno()
        try:
            # Only when given a descriptor does Python have the kernel follow the link.
            os.link(f"/proc/self/fd/{number}", self._draft, src_dir_fd=number)
        except OSError:  # A file that has lost its last name gets no other.
            with self._file, Path(f"/proc/self/fd/{number}").open("rb") as written:
                self._file = self._open(self._draft, os.O_CREAT | os.O_EXCL)
                shutil.copyfileobj(written, self)

    @property
    def handle(self) -> str:
        """A name by which our children can write to it."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def copy_to(self, other: "Output") -> None:
        if not stat.S_ISREG(self.status.st_mode):
            raise EmutraceError(f"{self.path} can't be read back: record to a regular file")
        with Path(self.handle).open("rb") as written:
            shutil.copyfileobj(written, other)

    def __enter__(self) -> "Output":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
        if not self._is_in_place:
            with suppress(OSError):
                self._draft.unlink()

    def _failure(self, error: Exception) -> EmutraceError:
        is_full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if is_full else "choose another place"
        cause = getattr(error, "strerror", error)
        return EmutraceError(f"cannot write {self.path} ({cause}): {remedy}")


def draft_beside(path: Path) -> Path:
    return path.with_name(f".emutrace-{os.urandom(6).hex()}")


def is_at(status: os.stat_result, path: Path) -> bool:
    try:
        return os.path.samestat(status, path.stat())
    except OSError:
        return False
