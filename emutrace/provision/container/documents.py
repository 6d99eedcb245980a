"""Reading an image's JSON, in which any field may be of any type."""

import json
import os
from typing import Any, TypeVar

from emutrace.provision.container.limits import damaged

T = TypeVar("T", str, list[Any], dict[str, Any])


def parse(raw: bytes, name: str) -> object:
    try:
        return json.loads(raw.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise damaged(f"{name} is not JSON") from None


def field(document: object, key: str, empty: T) -> T:
    """Give a field of the same type as `empty`, which stands in if it is absent or null."""
    if not isinstance(document, dict):
        raise damaged(f"what should hold {key} is no JSON object")
    value = _value(document, key)
    if value is None:
        return empty
    if not isinstance(value, type(empty)):
        raise damaged(f"its field {key} has the wrong type")
    return value


def text(document: object, key: str) -> str:
    return _checked(field(document, key, ""), key)


def words(document: dict[str, Any], key: str) -> tuple[str, ...]:
    """A command of one word may be a string."""
    return (
        (text(document, key),) if isinstance(_value(document, key), str) else texts(document, key)
    )


def keys(document: object, key: str) -> tuple[str, ...]:
    return tuple(_checked(each, key) for each in field(document, key, {}))


def texts(document: object, key: str) -> tuple[str, ...]:
    return tuple(_checked(each, key) for each in field(document, key, []))


def _value(document: dict[str, Any], key: str) -> object:
    """Go takes a key in any case, and the last that is there."""
    values = (value for name, value in reversed(document.items()) if name.lower() == key.lower())
    return next(values, None)


def _checked(value: object, key: str) -> str:
    """Only what can be passed to a syscall counts as text."""
    try:
        if isinstance(value, str) and b"\0" not in os.fsencode(value):
            return value
    except UnicodeEncodeError:
        pass
    raise damaged(f"its field {key} is not plain text")
