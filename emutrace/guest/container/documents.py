"""Reading an image's JSON, in which any field may be of any type."""

import json
import os
from typing import Any, TypeVar

from emutrace.guest.container.limits import damaged

T = TypeVar("T", str, list[Any], dict[str, Any])


def parse(raw: bytes, name: str) -> object:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        raise damaged(f"{name} is not JSON") from None


def field(document: object, key: str, empty: T) -> T:
    """Give a field of the same type as `empty`, which stands in if it is absent or null."""
    if not isinstance(document, dict):
        raise damaged(f"what should hold {key} is no JSON object")
    value = document.get(key)
    if value is None:
        return empty
    if not isinstance(value, type(empty)):
        raise damaged(f"its field {key} has the wrong type")
    return value


def text(document: object, key: str) -> str:
    return _checked(field(document, key, ""), key)


def texts(document: object, key: str) -> tuple[str, ...]:
    return tuple(_checked(each, key) for each in field(document, key, []))


def _checked(value: object, key: str) -> str:
    """Only what can be passed to a syscall counts as text."""
    try:
        if isinstance(value, str) and b"\0" not in os.fsencode(value):
            return value
    except UnicodeEncodeError:
        pass
    raise damaged(f"its field {key} is not plain text")
