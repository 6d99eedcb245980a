"""Putting a tree into the cache, so that readers see all of it or none.

A tree's name is a symbolic link to a hidden folder beside it, and renaming the link publishes it.
"""

import fcntl
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from emutrace.base.errors import EmutraceError


def _unwritable(tree: Path, error: OSError) -> EmutraceError:
    return EmutraceError(
        f"can't write to the cache {tree.parent} ({error.strerror}): "
        "set EMUTRACE_CACHE to a writable folder with free space"
    )


@contextmanager
def locked(tree: Path, waiting: Callable[[], None]) -> Iterator[int]:
    """Keep other writers of this tree out. A child that inherits the descriptor holds it too."""
    try:
        tree.parent.mkdir(parents=True, exist_ok=True)
        lock = tree.with_name(f".{tree.name}-lock").open("a")
    except OSError as error:
        raise _unwritable(tree, error) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()


@contextmanager
def replacing(tree: Path) -> Iterator[tuple[Path, Path]]:
    """Give a folder that becomes `tree` if the block succeeds, and one for scratch files.

    Hold the lock around it.
    """
    # A replaced tree stays until the next fetch, for the guests that are still running from it.
    for leftover in tree.parent.glob(f".{tree.name}.*"):
        if leftover.resolve() != tree.resolve().parent:
            shutil.rmtree(leftover, ignore_errors=True)
    holder = Path(tempfile.mkdtemp(prefix=f".{tree.name}.", dir=tree.parent))
    draft, scratch, link = holder / "tree", holder / "scratch", holder / "link"
    try:
        draft.mkdir()
        scratch.mkdir()
        holder.chmod(draft.stat().st_mode)  # By the umask: apt reads it as another user.
        yield draft, scratch
        shutil.rmtree(scratch)
        link.symlink_to(draft.relative_to(tree.parent))
        link.replace(tree)
    except OSError as error:
        raise _unwritable(tree, error) from None
    finally:
        if tree.resolve() != draft.resolve():
            shutil.rmtree(holder, ignore_errors=True)
