"""An image's USER, looked up in its own /etc/passwd and /etc/group as Docker does."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from emutrace.provision import links
from emutrace.provision.container import limits
from emutrace.provision.container.limits import BadImage

LARGEST_ID = 2**32 - 2


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    home: str
    groups: tuple[int, ...]  # The supplementary ones, among which Docker counts `gid`.


def find_user(stated: str, root: Path) -> User:
    """`stated` is empty for root, or USER[:GROUP], each a name or a number."""
    user, _, group = stated.partition(":")
    user = user or "0"
    account = _row(root, "/etc/passwd", user)
    uid = _id(account[2] if account else user, f"user {user}")
    gid = _id(account[3], f"user {user}") if account else 0
    groups = set()
    if group:
        row = _row(root, "/etc/group", group)
        gid = _id(row[2] if row else group, f"group {group}")
    elif account:
        rows = (row for row in _rows(root, "/etc/group") if account[0] in row[3].split(","))
        groups = {int(row[2]) for row in rows if _is_number(row[2]) and int(row[2]) <= LARGEST_ID}
    return User(uid, gid, (account[5] if account else "") or "/", tuple(sorted({gid, *groups})))


def _row(root: Path, table: str, wanted: str) -> list[str] | None:
    key = 2 if _is_number(wanted) else 0
    return next((row for row in _rows(root, table) if row[key] == wanted), None)


def _rows(root: Path, table: str) -> Iterator[list[str]]:
    path = links.resolve_under(root, table)
    if path.is_file():
        with path.open("rb") as file:
            lines = os.fsdecode(file.read(limits.MAX_METADATA_BYTES)).split("\n")
        for line in map(str.strip, lines):
            if line and not line.startswith("#") and "\0" not in line:
                yield f"{line}:::::".split(":")  # The last columns may be left out.


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[0-9]{1,10}", text) is not None


def _id(text: str, who: str) -> int:
    if not _is_number(text) or int(text) > LARGEST_ID:
        raise BadImage(f"the image runs as {who}, which it does not define: correct its USER")
    return int(text)
