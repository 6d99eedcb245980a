"""The commands that a busybox has built in, read from its bytes: it may be for another CPU."""

import re
from pathlib import Path

from emutrace.base.errors import EmutraceError

# Busybox keeps the names back to back and sorted, for a binary search.
FIRST_NAMES = b"[\0[[\0"
NAME = re.compile(rb"([\w.\[-]+)\0")


def applets_of(busybox: Path) -> frozenset[str]:
    image = busybox.read_bytes()
    position = image.find(FIRST_NAMES)
    if position < 0:
        raise EmutraceError(f"{busybox} is damaged: remove {busybox.parent} to fetch it again")
    names: list[bytes] = []
    while (found := NAME.match(image, position)) and [found[1]] > names[-1:]:
        names.append(found[1])
        position = found.end()
    return frozenset(name.decode() for name in names)
