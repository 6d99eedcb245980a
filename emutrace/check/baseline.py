"""The baseline file. Every later release must read each version that was ever written."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from emutrace.base.errors import EmutraceError
from emutrace.base.output import ORDINARY, Output

VERSION_KEY, VERSION = "emutrace_baseline", 1
MOST_BYTES, MOST_INSTRUCTIONS, LONGEST_NAME = 1 << 24, 2**63, 4096


@dataclass(frozen=True)
class Baseline:
    """One measurement. Only `instructions` decides; the rest explains, and may be missing."""

    instructions: int
    function: str | None = None  # If only its calls were counted.
    command: list[str] | None = None
    arch: str | None = None
    cpu: str | None = None
    qemu: str | None = None
    exit_status: int | None = None
    spread: int = 0  # How far its runs were apart.
    libraries: dict[str, str] = field(default_factory=dict)  # Build ids, by name.
    functions: dict[str, int] = field(default_factory=dict)  # The costliest, and their `self`.
    unknown_keys: tuple[str, ...] = ()  # Mistyped, or from a later release.


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < MOST_INSTRUCTIONS


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_name(value: object) -> bool:
    """It may become a word of QEMU's command line."""
    return isinstance(value, str) and value.isprintable() and len(value) <= LONGEST_NAME


_COUNT, _TEXT = (_is_count, "a whole number with no quotes or separators"), (_is_text, "a string")
_FIELDS = {
    **dict.fromkeys(("instructions", "exit_status", "spread"), _COUNT),
    **dict.fromkeys(("function", "qemu"), _TEXT),
    **dict.fromkeys(("arch", "cpu"), (_is_name, "a name")),
    "command": (lambda v: isinstance(v, list) and all(map(_is_text, v)), "a list of strings"),
    "libraries": (
        lambda v: isinstance(v, dict) and all(map(_is_text, v.values())),
        "an object of strings",
    ),
    "functions": (
        lambda v: isinstance(v, dict) and all(map(_is_count, v.values())),
        "an object of whole numbers",
    ),
}


def write_baseline(path: Path, baseline: Baseline) -> None:
    known = {
        n: value for n, value in asdict(baseline).items() if n in _FIELDS and value is not None
    }
    with Output(path, ORDINARY) as output:
        output.write(json.dumps({VERSION_KEY: VERSION, **known}, indent=2).encode() + b"\n")
        output.publish()


def read_baseline(path: Path) -> Baseline:
    def damaged(cause: str) -> EmutraceError:
        return EmutraceError(f"{path} {cause}: correct it, or write it again with --update")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for name, value in pairs:
            if name in seen:
                raise damaged(f'has "{name}" twice')
            seen[name] = value
        return seen

    try:
        with path.open("rb") as file:
            raw = file.read(MOST_BYTES + 1)
        if len(raw) > MOST_BYTES:
            raise damaged(f"is no baseline, as it has over {MOST_BYTES >> 20} MiB")
        stored = json.loads(raw, object_pairs_hook=without_repeats, parse_float=_whole_if_it_is)
    except FileNotFoundError:
        raise EmutraceError(f"{path} does not exist: write it first, with --update") from None
    except OSError as error:
        raise EmutraceError(
            f"{path} can't be read ({error.strerror}): correct --baseline"
        ) from None
    except json.JSONDecodeError as error:
        cause = "a merge conflict" if b"\n=======" in raw else f"line {error.lineno}: {error.msg}"
        raise damaged(f"is not valid JSON ({cause})") from None
    except (ValueError, RecursionError):
        raise damaged("is not JSON text") from None

    if not isinstance(stored, dict) or VERSION_KEY not in stored:
        raise EmutraceError(
            f'{path} is no baseline, as it lacks "{VERSION_KEY}": correct --baseline'
        )
    version = stored[VERSION_KEY]
    if type(version) is not int or version < 1:
        raise damaged(f'has a value for "{VERSION_KEY}" that is no version, such as {VERSION}')
    if version > VERSION:
        raise EmutraceError(f"{path} is a baseline of version {version}: upgrade emutrace")
    known = {name: stored[name] for name in _FIELDS if stored.get(name) not in (None, "")}
    for name, value in known.items():
        is_valid, wanted = _FIELDS[name]
        if not is_valid(value):
            raise damaged(f'has a value for "{name}" that is not {wanted}')
    if not known.get("instructions"):
        raise damaged('has no "instructions" above 0')
    return Baseline(**known, unknown_keys=tuple(sorted(stored.keys() - {VERSION_KEY, *_FIELDS})))


def _whole_if_it_is(text: str) -> int | float:
    """1.5e6 and 1500.0 are counts, but 1.000 may be meant as a thousand."""
    value = float(text)
    return int(value) if value.is_integer() and not text.endswith(".000") else value
