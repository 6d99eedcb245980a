"""What the plugin must keep out of the previews of syscalls."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from emutrace.base import c

SHORTEST_VALUE = 6  # A shorter one, such as "1", is only known by its name.
SECRET_WORDS = ("TOKEN", "SECRET", "PASSW", "PASSPHRASE", "CREDENTIAL", "APIKEY", "PRIVATE")
SECRET_PARTS = {"KEY", "KEYS", "PASS", "PWD", "AUTH", "PAT", "JWT", "COOKIE", "DSN", "WEBHOOK"}
PUBLIC_NAMES = {"PWD", "SSH_AUTH_SOCK", "GOPRIVATE"}
URL_WITH_PASSWORD = r"://[^/\s:]*:[^/\s]+@"


def looks_secret(name: str, value: str) -> bool:
    if re.search(URL_WITH_PASSWORD, value):
        return True
    name = name.upper()
    has_part = bool(SECRET_PARTS & set(name.split("_")))
    return name not in PUBLIC_NAMES and (has_part or any(each in name for each in SECRET_WORDS))


class Secrecy(NamedTuple):
    variables: Mapping[str, str] = {}  # Those of -e.
    own_folders: Iterable[Path] = ()  # Where the user works. It does not matter who can enter them.

    def describe(self, table: c.Secrets) -> None:
        for row, (kept, value) in zip(table.values, self._values(), strict=False):
            text = os.fsencode(kept + value)
            row.hash, row.size, row.kept = _hash(text), len(text), len(os.fsencode(kept))
            row.start = text[: c.SECRET_START]
        for row, folder in zip(table.own_folders, self._closed_folders(), strict=False):
            row[:] = folder

    def hide(self, text: str) -> str:
        for kept, value in self._values():
            text = text.replace(kept + value, kept + "*" * len(value))
        return text

    def _values(self) -> Iterator[tuple[str, str]]:
        """Give what must come before each. The longest is first, as it may hold another."""
        for name, value in sorted(self.variables.items(), key=lambda each: -len(each[1])):
            if value:
                yield "" if len(value) >= SHORTEST_VALUE else f"{name}=", value

    def _closed_folders(self) -> set[tuple[int, int]]:
        folders = (Path(os.path.realpath(each)) for each in self.own_folders)
        paths = {each for own in folders for each in (own, *own.parents)}
        found = (each.stat() for each in paths if os.access(each, os.F_OK))
        return {(each.st_dev, each.st_ino) for each in found if not each.st_mode & stat.S_IXOTH}


def _hash(text: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in text:
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value
