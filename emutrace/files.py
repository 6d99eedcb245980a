"""Output files that leave an earlier one intact until they are worth having, and the cache."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from io import FileIO
from pathlib import Path
from types import TracebackType

from emutrace.errors import EmutraceError

Place = str | os.PathLike[str]


class Output:
    """A file that gets its name when it is published. Until then, closing removes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_published = False
        try:
            self._target = Path(os.path.realpath(path))
            self._draft = self._target.with_name(f".emutrace-{os.urandom(6).hex()}")
            if self._target.is_dir():
                raise OSError(errno.EISDIR, "it is a folder")
            if self._target.is_symlink():
                raise OSError(errno.ELOOP, "it is a loop of symbolic links")
            if path.exists() and not os.access(path, os.W_OK):
                raise OSError(errno.EACCES, "it is read-only")
            # A pipe or a device is written in place.
            self.is_published = path.exists() and not path.is_file()
            self._file = path.open("wb", 0) if self.is_published else self._open_draft()
        except (OSError, ValueError) as error:
            raise self._failure(error) from None

    def _open_draft(self) -> FileIO:
        """Without a name, the guest cannot see it, and no way of dying leaves it behind."""
        try:
            return FileIO(os.open(self._draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "w")
        except OSError:  # Network file systems have no nameless files.
            return FileIO(self._draft, "x")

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
        if self.is_published:
            return
        try:
            if not self._draft.exists():
                # Only when given a descriptor does Python have the kernel follow the link.
                number = self._file.fileno()
                os.link(f"/proc/self/fd/{number}", self._draft, src_dir_fd=number)
            self._draft.replace(self._target)
        except OSError as error:
            raise self._failure(error) from None
        self.is_published = True

    @property
    def handle(self) -> str:
        """A name by which our children can write to it."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def copy_to(self, other: "Output") -> None:
        if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            raise EmutraceError(f"{self.path} can't be read back: record to a regular file")
        with Path(self.handle).open("rb") as written:
            shutil.copyfileobj(written, other)

    def restore_if_deleted(self) -> None:
        """A guest may tidy the folder, as `make clean` does, or a copy may have taken the name."""
        number = self._file.fileno()
        status = os.fstat(number)
        if self.is_published and stat.S_ISREG(status.st_mode) and not status.st_nlink:
            try:
                with self._file:
                    shutil.copyfile(f"/proc/self/fd/{number}", self._target)
                self._file = FileIO(self._target, "a")
            except OSError as error:
                raise self._failure(error) from None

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
        remedy = "free some space" if is_full else "choose another place"
        cause = getattr(error, "strerror", error)
        return EmutraceError(f"cannot write {self.path} ({cause}): {remedy}")


def cache_folder() -> Path:
    if chosen := os.environ.get("EMUTRACE_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("emutrace")


def keep_if_possible(path: Path, data: bytes) -> None:
    """For a cache. Readers see all of it or none, and a failure leaves nothing behind."""
    with suppress(OSError, EmutraceError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with Output(path) as output:
            output.write(data)
            output.publish()
