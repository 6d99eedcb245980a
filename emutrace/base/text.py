"""Text from a guest is untrusted: here it becomes something safe to show."""

import os
import signal
from collections.abc import Callable, Iterable

Remark = Callable[[str], None]  # Told what the user should know while the work goes on.


def say_nothing(text: str) -> None:
    pass


def from_guest(raw: bytes) -> str:
    """Decode a guest's bytes, keeping those that are not UTF-8 visible as escapes."""
    return raw.decode(errors="backslashreplace")


def shown_words(command: Iterable[str]) -> tuple[str, ...]:
    """Spell a command of the host's as it is spelled when read from a guest."""
    return tuple(from_guest(os.fsencode(word)) for word in command)


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, line breaks included."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def signal_name(number: int) -> str:
    """Linux numbers its signals alike on every supported guest and host."""
    return _SIGNAL_NAMES.get(number, f"signal {number}")


_SIGNAL_NAMES = {int(each): each.name for each in signal.Signals if each < 32}
