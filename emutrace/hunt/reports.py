"""A hunt's result for CI: JUnit XML, Markdown and JSON. The guest's text stays text in each."""

import re
import shlex
from dataclasses import asdict, replace
from typing import Any
from xml.etree import ElementTree

from emutrace.analysis.recorded_run import Outcome
from emutrace.base.text import printable
from emutrace.hunt.explain.wording import cause_lines
from emutrace.hunt.found import Hunt
from emutrace.hunt.search import Trial

MOST_ROWS, MOST_FILES, OUTPUT_LINES = 20, 10, 30


def verdict(trial: Trial) -> str:
    seen = trial.behaviour
    memory = ", out of memory: give the guest more with --memory"
    return _ending(seen.outcome) + memory * (seen.lacked_memory and seen.has_failed)


def _ending(outcome: Outcome) -> str:
    if outcome.panic:
        return f"kernel panic: {printable(outcome.panic)}"
    if outcome.deadlocked:
        return "deadlock"
    if outcome.timed_out:
        return "timed out"
    if outcome.exit_status is None:
        return "the guest shut down"
    return f"exit status {outcome.exit_status}" if outcome.exit_status else "passed"


def output_lines(trial: Trial) -> list[str]:
    seen = trial.behaviour
    texts = (seen.stdout, seen.stderr, seen.console if seen.outcome.panic else "")
    return [printable(line) for text in texts for line in text.splitlines()][-OUTPUT_LINES:]


def first_output(found: Hunt) -> list[str]:
    """A schedule that was shrunk may print something else, and it is the one in the bundle."""
    first = found.failures[0]
    if found.cause and found.failing:
        first = replace(first, behaviour=found.failing.behaviour)
    return output_lines(first)


def explanation(found: Hunt) -> list[str]:
    return cause_lines(found.cause) if found.bundle and not found.in_vm else []


def rate(found: Hunt) -> str:
    failed, tried = len(found.failures), len(found.trials)
    return f"{failed:,} of {tried:,} seed{'s' * (tried != 1)} failed ({failed / tried:.1%})"


def bundle_lines(found: Hunt) -> list[str]:
    """Say what went into the bundle."""
    if not (found.bundle and (bundled := found.bundled)):
        return []
    count = len(bundled.files)
    files = f"{count:,} file{'s' * (count != 1)}"
    held = f"the kernel, and the {files} that the run read"
    lines = [f"{found.bundle} holds {held if found.in_vm else f'what the run read of {files}'}:"]
    marked = sum(each.private or each.git_ignored for each in bundled.files)
    for each in bundled.files[: max(marked, MOST_FILES)]:
        marks = " and ".join(["private"] * each.private + ["git-ignored"] * each.git_ignored)
        lines.append(f"  {each.path}{marks and f'  <- {marks}: check before you share it'}")
    if more := count - len(lines) + 1:
        lines.append(f"  and {more:,} more, which --json lists")
    if bundled.files_left_out:
        lines.append(f"  of {bundled.files_left_out:,} more it has only the name and size")
    if bundled.variables:
        lines.append(f"  it has the value of {', '.join(bundled.variables)}")
    if names := bundled.variables_left_out:
        lines.append(
            f"  it lacks the value of {', '.join(names)}, which replay takes from its environment"
        )
    return list(map(printable, lines))


def as_json(found: Hunt) -> dict[str, Any]:
    failures = found.failures
    return {
        "seeds_tried": len(found.trials),
        "failure_rate": len(failures) / len(found.trials),
        "failures": [{"seed": each.seed, "reason": verdict(each)} for each in failures],
        "failing_seed": failures[0].seed if failures else None,
        "passing_seed": found.passing_seed,
        "bundle": found.bundle and str(found.bundle),
        "bundled": found.bundled and asdict(found.bundled),
        "failing_recording": found.failing and str(found.failing.recording.path),
        "passing_recording": found.passing and str(found.passing.recording.path),
        "doubts": found.doubts,
        "in_vm": found.in_vm,
    }


def as_junit(found: Hunt) -> bytes:
    name = printable(shlex.join(found.command))
    counts = {"tests": len(found.trials), "failures": len(found.failures), "errors": 0}
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        {key: str(count) for key, count in counts.items()},
        name=f"emutrace hunt {name}",
        time=f"{sum(each.seconds for each in found.trials):.3f}",
    )
    for trial in found.trials:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=name,
            name=f"seed {trial.seed}",
            time=f"{trial.seconds:.3f}",
        )
        if trial.behaviour.has_failed:
            failure = ElementTree.SubElement(case, "failure", message=verdict(trial))
            failure.text = "\n".join(output_lines(trial))
    if (lines := explanation(found)) and (first := suite.find("*/failure")) is not None:
        first.text = "\n".join([*first_output(found), *lines])
    if (lines := bundle_lines(found)) and (bundled := suite.find("testcase[failure]")) is not None:
        ElementTree.SubElement(bundled, "system-out").text = "\n".join(lines)
    if found.doubts:
        ElementTree.SubElement(suite, "system-err").text = "\n".join(found.doubts)
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True)) + b"\n"


def as_markdown(found: Hunt, divergence: list[str]) -> str:
    failures = found.failures
    parts = [f"### emutrace hunt: {rate(found)}", _fenced([shlex.join(found.command)])]
    if failures:
        rows = [f"seed {each.seed}: {verdict(each)}" for each in failures[:MOST_ROWS]]
        parts.append(_fenced(rows + ["..."] * (len(failures) > MOST_ROWS)))
        if lines := first_output(found):
            parts += [f"The end of seed {failures[0].seed}'s output:", _fenced(lines)]
    if lines := explanation(found):
        parts.append(_fenced(lines))
    if divergence:
        parts += [f"Against seed {found.passing_seed}, which passes:", _fenced(divergence)]
    if found.doubts:
        parts.append(_fenced(list(found.doubts)))
    if found.bundle:
        parts += [
            _fenced(bundle_lines(found)),
            "To run it again:",
            _fenced([f"emutrace replay {shlex.quote(found.bundle.name)}"]),
        ]
    return "\n\n".join(parts) + "\n"


def _fenced(lines: list[str]) -> str:
    text = "\n".join(map(printable, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}\n{text}\n{fence}"
