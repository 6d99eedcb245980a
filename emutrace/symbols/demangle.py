"""Turns a linker's name into the plain name of the function."""

from emutrace.text import from_guest


def plain_name(symbol: bytes) -> str:
    return from_guest(symbol)
