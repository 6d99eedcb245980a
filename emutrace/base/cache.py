"""The user's cache. Reading it takes no lock, and a reader sees all of a thing or none of it.

It holds three kinds of things:
- trees, which were fetched or unpacked. A tree's name is a symbolic link to a hidden folder beside
  it, and renaming the link publishes it;
- large files with guests' data, in private folders that keep those last used;
- memos, which only ever save time.
"""

import fcntl
import functools
import os
import shutil
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output


def cache_folder() -> Path:
    if chosen := os.environ.get("EMUTRACE_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("emutrace")


def file_identity(path: Path) -> str:
    """Give a key that changes whenever the file does, without reading it."""
    status = path.stat()
    return f"{path.absolute()}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def make_tree(
    tree: Path,
    is_complete: Callable[[], bool],
    fill: Callable[[Path, Path, int], None],
    waiting: Callable[[], None],
) -> None:
    """`fill` gets a folder that becomes `tree` if it succeeds, one for scratch files, and the
    lock's descriptor: a child that inherits it keeps other writers out too."""
    if is_complete():
        return
    with _locked(tree, waiting) as lock:
        if is_complete():
            return
        # A replaced tree stays until the next fetch, for the guests that still run from it.
        for leftover in tree.parent.glob(f".{tree.name}.*"):
            if leftover.resolve() != tree.resolve().parent:
                shutil.rmtree(leftover, ignore_errors=True)
        holder = tree.with_name(f".{tree.name}.{os.urandom(4).hex()}")
        draft, scratch, link = holder / "tree", holder / "scratch", holder / "link"
        try:
            for folder in (holder, draft, scratch):
                folder.mkdir()
            fill(draft, scratch, lock)
            shutil.rmtree(scratch)
            link.symlink_to(draft.relative_to(tree.parent))
            link.replace(tree)
        except OSError as error:
            raise _unwritable(tree, error) from None
        finally:
            if tree.resolve() != draft.resolve():
                shutil.rmtree(holder, ignore_errors=True)


def private_folder(name: str) -> Path:
    """An earlier release may have left it, and its files, open to others."""
    folder = cache_folder() / name
    with suppress(OSError):  # Using it fails next.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    return folder


def make_file(path: Path, write: Callable[[Output], None], kept: int) -> Path:
    """Give `path`, which only one of us writes, or a stand-in if the cache is not ours to write.
    Its folder keeps so many files."""
    with ExitStack() as making:
        if not os.access(path, os.R_OK):
            try:
                making.enter_context(_locked(path))
            except EmutraceError:
                path = Path(_stand_in().name, path.name)
                making.enter_context(_locked(path))
        if not path.exists():
            with Output(path) as output:
                write(output)
                output.publish()
            forget_the_oldest(path.parent, kept)
    mark_used(path)
    return path


def mark_used(path: Path) -> None:
    """By its time of access, since `file_identity` counts the other."""
    with suppress(OSError):
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def forget(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
        _lock_of(path).unlink()


def forget_the_oldest(folder: Path, kept: int) -> None:
    with suppress(OSError):
        for old in sorted(folder.glob("[!.]*"), key=lambda each: -each.stat().st_atime)[kept:]:
            forget(old)


class Memos:
    """A folder of lists of byte strings, each under a checksum. With no key, nothing is kept."""

    def __init__(self, key: str | None) -> None:
        self._folder = cache_folder() / key if key else None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def load(self, name: str) -> list[bytes] | None:
        with suppress(OSError, struct.error):
            data = (self._folder / name).read_bytes() if self._folder else b""
            checksum, count = struct.unpack_from("<IB", data)
            if checksum == zlib.crc32(memoryview(data)[4:]):
                parts, at = [], 5
                for _ in range(count):
                    start, at = at + 8, at + 8 + struct.unpack_from("<Q", data, at)[0]
                    parts.append(data[start:at])
                return parts
        return None

    def store(self, name: str, parts: Sequence[bytes]) -> None:
        if self._folder:
            body = bytes([len(parts)]) + b"".join(struct.pack("<Q", len(p)) + p for p in parts)
            with suppress(OSError, EmutraceError):
                _write(self._folder / name, struct.pack("<I", zlib.crc32(body)) + body)

    def file(self, name: str, size: int, contents: Callable[[], bytes]) -> Path:
        """A plain file. Where the cache cannot be written, one that lasts until close."""

        def written(path: Path) -> Path:
            if not os.access(path, os.R_OK) or path.stat().st_size != size:
                _write(path, contents())
            return path

        if self._folder:
            with suppress(OSError, EmutraceError):
                return written(self._folder / name)
        try:
            self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="emutrace-")
        except OSError as error:
            raise _unwritable(cache_folder() / name, error) from None
        return written(Path(self._scratch.name, name))

    def forget_siblings(self) -> None:
        """Remove the memos whose keys differ from this one only after the last slash."""
        with suppress(OSError):
            for folder in self._folder.parent.iterdir() if self._folder else ():
                if folder != self._folder:
                    shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()
            self._scratch = None


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with Output(path) as output:
        output.write(data)
        output.publish()


@functools.cache
def _stand_in() -> "tempfile.TemporaryDirectory[str]":
    """It lasts as long as we do."""
    return tempfile.TemporaryDirectory(prefix="emutrace-")


def _lock_of(path: Path) -> Path:
    return path.with_name(f".{path.name}-lock")


@contextmanager
def _locked(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = _lock_of(path).open("a")
    except OSError as error:
        raise _unwritable(path, error) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


def _unwritable(path: Path, error: OSError) -> EmutraceError:
    return EmutraceError(
        f"can't write to the cache {path.parent} ({error.strerror}): "
        "set EMUTRACE_CACHE to a writable folder with free space"
    )
