"""Keeps what was derived from one kernel in the user's cache."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.symbols.cache import Cache

FOLDER = "kernel-tables-4"  # Count up when the contents change.


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


class KernelStore(Cache):
    """A file is known by its status, since hashing it would take longer than all the rest."""

    def __init__(self, sources: Sequence[Path]) -> None:
        statuses = [source.stat() for source in sources]
        versions = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
        places = [os.path.realpath(source) for source in sources]
        super().__init__(f"{FOLDER}/{_digest(places)}/{_digest(versions)}")
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def forget_earlier_builds(self) -> None:
        """Otherwise whoever rebuilds a kernel all day would fill the disk."""
        if self._folder:
            with suppress(OSError):
                for folder in self._folder.parent.iterdir():
                    if folder != self._folder:
                        shutil.rmtree(folder, ignore_errors=True)

    def file(self, name: str, size: int, contents: Callable[[], bytes]) -> Path:
        """Where the cache cannot be written, a file that lasts until close."""
        if self._folder:
            with suppress(OSError):
                return _written(self._folder.absolute() / name, size, contents)
        try:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="emutrace-")
            return _written(Path(self._scratch.name, name), size, contents)
        except OSError as error:
            raise EmutraceError(
                f"cannot keep the kernel's {name} ({error.strerror}): "
                "set EMUTRACE_CACHE to a folder with free space"
            ) from None

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()
            self._scratch = None


def _written(path: Path, size: int, contents: Callable[[], bytes]) -> Path:
    if not path.is_file() or path.stat().st_size != size:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(contents())
            draft.replace(path)
    return path
