"""The pytest plugin. Every run of pytest loads it, so it imports little until it is used."""

import re
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pytest

import emutrace
from emutrace.base.output import StrPath
from emutrace.base.text import printable

if TYPE_CHECKING:
    from emutrace.check.verdict import Verdict

FOLDER, LONGEST_NAME = "baselines", 100


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("emutrace").addoption(
        "--emutrace-update", action="store_true", help="Write the baselines of emutrace_check."
    )


def file_name_of(test: str) -> str:
    """Where the name can't be spelled in full, a checksum keeps two tests apart."""
    plain = test.replace("::", ".").replace("[", "-", 1).removesuffix("]")
    safe = re.sub(r"[^\w.-]+", "-", plain, flags=re.ASCII)[:LONGEST_NAME]
    return safe if safe == plain else f"{safe}-{zlib.crc32(test.encode()):08x}"


@pytest.fixture
def emutrace_check(request: pytest.FixtureRequest) -> Callable[..., "Verdict"]:
    """Fail the test if a command costs more instructions than its baseline allows.

    It takes the arguments of `emutrace.check`. The baseline is by default
    baselines/MODULE.TEST.json, beside the test's file.
    """
    used: list[object] = []

    def check(
        command: StrPath | Sequence[StrPath], baseline: StrPath | None = None, **options: Any
    ) -> "Verdict":
        from emutrace.check.report import as_text

        __tracebackhide__ = True
        if baseline is None:
            used.append(command)
            test = file_name_of(request.node.nodeid.partition("::")[2])
            count = f"+{len(used)}" if len(used) > 1 else ""
            baseline = request.path.parent / FOLDER / f"{request.path.stem}.{test}{count}.json"
        options.setdefault("update", request.config.getoption("--emutrace-update"))
        try:
            verdict = emutrace.check(command, baseline, **options)
        except emutrace.EmutraceError as error:
            lines = [str(error).replace("`update`", "--emutrace-update")]
            lines += getattr(error, "last_lines", ())
            raise pytest.fail.Exception("\n".join(map(printable, lines)), pytrace=False) from None
        if not verdict.passed:
            pytest.fail(as_text(verdict), pytrace=False)
        for note in verdict.notes:
            warnings.warn(printable(note), stacklevel=2)
        return verdict

    return check
