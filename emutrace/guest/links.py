"""Following symbolic links in a root that is not the host's: a sysroot, or a guest's."""

import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path

from emutrace.errors import EmutraceError

MAX_LINKS = 40  # Linux's limit.


def walk(path: str, read_link: Callable[[str], str | None]) -> Iterator[str]:
    """Give each place that a look-up of this absolute path passes, links aside, up to its end."""
    here, ahead, links = "/", path.split("/")[::-1], 0
    yield here
    while ahead:
        there = posixpath.normpath(posixpath.join(here, ahead.pop()))
        target = None if there == "/" else read_link(there)  # A root may be a link on the host.
        if target is None:
            here = there
        elif (links := links + 1) > MAX_LINKS:
            raise EmutraceError(f"{path} leads into a loop of symbolic links: correct them")
        else:
            ahead += target.split("/")[::-1]
            here = "/" if target.startswith("/") else here
        yield here


def resolve_under(root: Path, path: str) -> Path:
    """Give the host's path for `path`, as if `root` were the root."""

    def read_link(place: str) -> str | None:
        try:
            return str((root / place[1:]).readlink())
        except OSError:
            return None

    *_, end = walk(path, read_link)
    return root / end[1:]
