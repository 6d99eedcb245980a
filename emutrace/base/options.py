"""How an option is declared. Its flags, its Python argument and its help all follow from that."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import wraps
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from emutrace.base.errors import EmutraceError


class Option(NamedTuple):
    """It goes into the annotation of a field or an argument: `Annotated[int, Option(...)]`.

    One whose default is True or False is a switch, and one whose default is () may be repeated.
    """

    usage: str  # Its flags and the name of its value: "-o --output NAME". Empty if only for Python.
    help: str
    parse: Callable[[str], object] = str  # Raises ValueError, with a sentence for the user.

    @property
    def flags(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def value_name(self) -> str | None:
        return next((word for word in self.usage.split() if not word.startswith("-")), None)


def declared(taker: Callable[..., object]) -> Iterator[tuple[inspect.Parameter, Option]]:
    """Give the options of a function, or of a dataclass."""
    for parameter in inspect.signature(taker).parameters.values():
        for option in getattr(parameter.annotation, "__metadata__", ()):
            yield parameter, option


Chosen = TypeVar("Chosen", bound="Options")
Function = TypeVar("Function", bound=Callable[..., object])


class Options:
    """The base of the dataclasses that hold a command's options. They check themselves."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for each in fields(self):
            is_one = isinstance(getattr(self, each.name), str | os.PathLike)
            if is_one and each.default == () and each.kw_only:
                raise EmutraceError(f"`{each.name}` takes a list, even of one")

    @classmethod
    def of(cls: type[Chosen], other: "Options", **changes: Any) -> Chosen:
        """Take the options that the two classes have in common."""
        shared = (each.name for each in fields(cls) if each.name in vars(other))
        return cls(**{name: getattr(other, name) for name in shared} | changes)


def naming_arguments(function: Function, takers: Iterable[Callable[..., object]]) -> Function:
    """Make its errors name the arguments of `takers`, where their messages have flags."""

    def reword(error: EmutraceError) -> None:
        names = {
            flag: f"`{parameter.name}`"
            for taker in takers
            for parameter, option in declared(taker)
            for flag in option.flags
        }
        # A command in backticks is one to type, and keeps its flags.
        flag = re.compile(r"`[^`]*`|(?<![^ (])--[a-z-]+(?![\w./=])")
        error.for_python = flag.sub(lambda found: names.get(found[0], found[0]), error.message)

    def follow(items: Iterator[object]) -> Iterator[object]:
        try:
            yield from items
        except EmutraceError as error:
            reword(error)
            raise

    @wraps(function)
    def call(*arguments: object, **options: object) -> object:
        try:
            result = function(*arguments, **options)
        except EmutraceError as error:
            reword(error)
            raise
        return follow(result) if isinstance(result, Iterator) else result

    return cast(Function, call)
