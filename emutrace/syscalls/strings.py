"""How a guest's bytes appear in JSON and in a line of text."""

from emutrace.base.text import from_guest, printable

# Ends a string or a list that goes on. No guest can forge it, as its backslashes are doubled.
MORE = "\\..."
WITHHELD = "<withheld>"


class Text(str):
    r"""A guest's bytes, as opposed to a constant's name: UTF-8, with `\\` and `\xNN` escapes."""

    __slots__ = ()


def text(raw: bytes, cut: bool = False) -> Text:
    escaped = from_guest(raw.replace(b"\\", b"\\\\"))
    return Text(escaped + MORE if cut else escaped)


def until_nul(raw: bytes) -> Text:
    return text(raw.partition(b"\0")[0])


def show(value: object) -> str:
    """Write a decoded value as strace would."""
    if isinstance(value, Text):
        return _quote(value)
    if isinstance(value, dict):
        return "{" + ", ".join([f"{key}={show(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return "true" if value else "false"
    return "..." if value == MORE else str(value)


def _quote(value: str) -> str:
    cut = value.endswith(MORE) and value.replace("\\\\", "//").endswith(MORE)
    body = printable((value.removesuffix(MORE) if cut else value).replace('"', '\\"'))
    return f'"{body}"...' if cut else f'"{body}"'
