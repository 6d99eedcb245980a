"""The variables of which a replayable recording has only the length. They come from ours."""

import logging
import os
from collections.abc import Container, Iterator, Mapping
from functools import cache

from emutrace.base.text import printable

Sizes = Mapping[str, int]  # In bytes, by name.


def our_value(name: str, size: int) -> str | None:
    """One of another length would move all that is on the program's stack."""
    value = os.environ.get(name, "")
    return value if len(os.fsencode(value)) == size else None


def taken(sizes: Sizes) -> tuple[str, ...]:
    return tuple(name for name, size in sizes.items() if our_value(name, size) is not None)


def lacking(sizes: Sizes) -> tuple[str, ...]:
    return tuple(name for name, size in sizes.items() if our_value(name, size) is None)


def hand_over(sizes: Sizes) -> list[bytes | None]:
    """Give our values for a program's replay. A stranger may have chosen the names, so this is
    always announced, even with -q and in Python."""
    if names := taken(sizes):
        _announce(names)
    return [os.fsencode(our_value(*each) or "") or None for each in sizes.items()]


@cache
def _announce(names: tuple[str, ...]) -> None:
    text = "emutrace: the replay takes %s from your environment, so what it writes may hold that"
    logging.getLogger("emutrace").warning(text, printable(", ".join(names)))


def stars(sizes: Sizes) -> Iterator[str]:
    """For an answer about memory."""
    if names := lacking(sizes):
        yield f"stars stand for {printable(', '.join(names))}, unless set as in the first run"


def lacks(sizes: Sizes) -> Iterator[str]:
    for name in lacking(sizes):
        has = "has another length" if name in os.environ else "is not set"
        yield (
            f"{printable(name)} {has} here, so the program gets {sizes[name]} stars for it: "
            "if it uses the value, set it as it was in the first run"
        )


def remarks(sizes: Sizes) -> Iterator[str]:
    if names := taken(sizes):
        yield f"taking {printable(', '.join(names))} from your environment"
    yield from lacks(sizes)


def remedy(sizes: Sizes, star_rows: Container[int] = ()) -> str | None:
    """For a replay that differed, perhaps while it was at rows of so many stars."""
    in_use = tuple(name for name in lacking(sizes) if sizes[name] in star_rows)
    names = in_use or lacking(sizes) or taken(sizes)
    return f"set {printable(', '.join(names))} as in the first run" if names else None
