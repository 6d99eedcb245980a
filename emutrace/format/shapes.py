"""Checks JSON from a file against a type's annotations, and builds that type from it.

A plain `int` is one of 64 bits without a sign. `Annotated` adds a test, or for an `int` gives
another. Keys that a dataclass lacks are left out, since a later release may have added them.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from itertools import chain
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from emutrace.base.limits import DEEPEST_JSON, MOST_PROCESS_IMAGES


def within(least: int, most: int) -> Callable[[int], bool]:
    return range(least, most + 1).__contains__


Word = Annotated[int, within(0, 2**32 - 1)]
ProcessImageId = Annotated[int, within(0, MOST_PROCESS_IMAGES - 1)]
Builder = Callable[[Any], Any]


class Malformed(ValueError):
    """Bytes that were checksummed, yet make no sense. Its text is the key at fault, if any."""


def require(condition: object) -> None:
    if not condition:
        raise Malformed


def parse(raw: bytes, shape: Any) -> Any:
    try:
        value = json.loads(raw.decode())
    except (ValueError, RecursionError):
        raise Malformed("JSON") from None
    return _builder(shape)(value)


@cache
def _builder(shape: Any) -> Builder:
    origin, arguments = get_origin(shape), get_args(shape)
    if shape is int:
        return _number(within(0, 2**64 - 1))
    if origin is Annotated:
        inner, test = arguments
        return _number(test) if inner is int else _tested(_builder(inner), test)
    if origin in (Union, UnionType):
        present = _builder(arguments[0])  # The other is None.
        return lambda value: None if value is None else present(value)
    if origin in (list, Sequence) or ... in arguments:
        return _list(arguments[0], list if origin is list else tuple)
    if origin is tuple:
        return _row(arguments, tuple)
    if origin is dict:
        return _mapping(*arguments)
    if is_dataclass(shape) or is_typeddict(shape):
        return _record(shape)
    if hasattr(shape, "_make"):
        return _row(list(get_type_hints(shape, include_extras=True).values()), shape._make)
    return _anything if shape is Any else _plain(shape)


def _plain(kind: type) -> Builder:
    def build(value: Any) -> Any:
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise Malformed
        return value

    return build


def _number(test: Callable[[int], bool]) -> Builder:
    def build(value: Any) -> Any:
        if type(value) is not int or not test(value):
            raise Malformed
        return value

    return build


def _anything(value: Any, depth: int = 0) -> Any:
    require(depth < DEEPEST_JSON)
    if isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            _anything(each, depth + 1)
    return value


def _tested(inner: Builder, test: Callable[[Any], object]) -> Builder:
    def build(value: Any) -> Any:
        require(test(value := inner(value)))
        return value

    return build


def _list(item: Any, make: Builder) -> Builder:
    inner, has_numbers, has_rows = _builder(item), item in (int, Word), item == list[Word]

    def build(value: Any) -> Any:
        require(type(value) is list)
        if has_numbers and set(map(type, value)) == {int}:
            inner(min(value)), inner(max(value))  # Tables of lines are long.
            return make(value)
        if has_rows and set(map(type, value)) == {list}:
            inner(list(chain.from_iterable(value)))
            return make(value)
        return make(map(inner, value))

    return build


def _row(items: Sequence[Any], make: Builder) -> Builder:
    inners = list(map(_builder, items))

    def build(value: Any) -> Any:
        require(type(value) is list and len(value) >= len(inners))
        return make([inner(each) for inner, each in zip(inners, value, strict=False)])

    return build


def _mapping(key: Any, item: Any) -> Builder:
    """JSON's keys are text, so an `int` is spelled out."""
    inner = _builder(item)

    def build(value: Any) -> Any:
        require(type(value) is dict)
        require(key is str or all(_is_number(name) for name in value))
        return {key(name): _under(name, inner, each) for name, each in value.items()}

    return build


def _is_number(text: str) -> bool:
    return len(text) <= 20 and text.removeprefix("-").isdecimal()


def _record(shape: Any) -> Builder:
    hints = get_type_hints(shape, include_extras=True)
    inners = {name: _builder(each) for name, each in hints.items()}
    if keeps_others := is_typeddict(shape):
        needed = shape.__required_keys__
    else:
        needed = {f.name for f in fields(shape) if f.default is MISSING is f.default_factory}

    def build(value: Any) -> Any:
        require(type(value) is dict)
        if lacking := needed - value.keys():
            raise Malformed(min(lacking))
        names = (name for name in value if keeps_others or name in inners)
        return shape(**{n: _under(n, inners.get(n, _anything), value[n]) for n in names})

    return build


def _under(name: str, inner: Builder, value: Any) -> Any:
    try:
        return inner(value)
    except Malformed as error:
        raise Malformed(str(error) or name[:40]) from None
