"""A guest's variables. init gets stars for their values, which the plugin fills in at the exec."""

import os
import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from emutrace.capture.options import ProgramOptions
from emutrace.capture.secrecy import Secrecy


@dataclass(frozen=True)
class EnvironmentVariable:
    name: str
    value: str
    is_taken: bool = False  # From the user's environment, so no bundle may hold it.
    is_images: bool = False

    @property
    def size(self) -> int:
        return len(os.fsencode(self.value))

    def starred(self) -> "EnvironmentVariable":
        return replace(self, value="*" * self.size)

    def __str__(self) -> str:
        return f"{self.name}={self.value}"

    def __repr__(self) -> str:
        return f"Variable({self.name})"


def variables_of(
    options: ProgramOptions, images: Mapping[str, str]
) -> tuple[EnvironmentVariable, ...]:
    variables = {
        name: EnvironmentVariable(name, value, is_images=True) for name, value in images.items()
    }
    for name, value in options.added_variables().items():
        variables[name] = EnvironmentVariable(
            name, value, is_taken=f"{name}={value}" not in options.env
        )
    return tuple(variables.values())


def secrecy_of(variables: Iterable[EnvironmentVariable]) -> Secrecy:
    return Secrecy({each.name: each.value for each in variables if not each.is_images})


def for_the_plugin(variables: Iterable[EnvironmentVariable]) -> bytes:
    text = b"".join(os.fsencode(f"{each}\0") for each in variables if each.value)
    return struct.pack("=I", len(text)) + text
