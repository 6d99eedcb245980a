"""Resolving a path as a process would whose root is somewhere else."""

import os
from collections.abc import Callable
from pathlib import Path

from emutrace.errors import EmutraceError

MAX_LINKS = 40  # As in Linux.

# Given an absolute path with no link before its last name: that link's target, or None.
ReadLink = Callable[[str], str | None]


def resolve(path: str, read_link: ReadLink) -> str:
    """Give an absolute path with no links and no `..`. What is missing is taken as spelled."""
    resolved, ahead, links = "", path.split("/")[::-1], 0
    while ahead:
        name = ahead.pop()
        if name == "..":
            resolved = resolved.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif (target := read_link(f"{resolved}/{name}")) is None:
            resolved += f"/{name}"
        elif (links := links + 1) > MAX_LINKS:
            raise EmutraceError(f"{path} leads into a loop of symbolic links: correct the links")
        else:
            ahead += target.split("/")[::-1]
            resolved = "" if target.startswith("/") else resolved
    return resolved or "/"


def normalize(path: str) -> str:
    return resolve(path, lambda _: None)


def link_under(root: Path, path: str) -> str | None:
    try:
        return os.readlink(f"{root}{path}")  # noqa: PTH115 (Path would rewrite the target)
    except OSError:
        return None


def locate_under(root: Path, path: str) -> Path:
    return root / resolve(path, lambda each: link_under(root, each))[1:]
