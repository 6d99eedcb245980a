"""Following symbolic links in a root that is not the host's: a sysroot, an image, or a guest's."""

import os
import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from emutrace.base.errors import EmutraceError

MAX_LINKS = 40  # Linux's limit.

# Given an absolute path with no link before its last name: that link's target, or None.
ReadLink = Callable[[str], str | None]


def walk(path: str, read_link: ReadLink) -> Iterator[str]:
    """Give each place that a look-up passes, links aside. What is missing is taken as spelled."""
    here, ahead, links = "", path.split("/")[::-1], 0
    yield "/"
    while ahead:
        name = ahead.pop()
        if name in ("", "."):
            continue
        if name == "..":
            here = here.rpartition("/")[0]
        elif (target := read_link(f"{here}/{name}")) is None:
            here += f"/{name}"
        elif (links := links + 1) > MAX_LINKS:
            raise EmutraceError(f"{path} leads into a loop of symbolic links: correct them")
        else:
            ahead += target.split("/")[::-1]
            here = "" if target.startswith("/") else here
        yield here or "/"


def resolve(path: str, read_link: ReadLink) -> str:
    """Give an absolute path with no links and no `..`."""
    *_, end = walk(path, read_link)
    return end


def normalize(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def link_under(root: Path, path: str) -> str | None:
    try:
        return os.readlink(f"{root}{path}")  # noqa: PTH115 (Path would rewrite the target)
    except OSError:
        return None


def resolve_under(root: Path, path: str) -> Path:
    """Give the host's path for `path`, as if `root` were the root."""
    return root / resolve(path, partial(link_under, root))[1:]
