"""Holds the output that a page shows against the real one. docs/development.md has the rules."""

import re

ANY_NUMBER = r"\d[\d,.]*"
# The first that fits a piece of the page says what may stand there instead.
RULES = {
    r"(?m:^…\n)": r"(?:.*\n)*?",
    r"…": r".*",
    r"\b0x[0-9a-f]+\b": r"0x[0-9a-f]+",
    r"\b[\d.]+ [kM]B\b": r"[\d.]+ [kM]B",
    r"(?<![\w.#:])(?:\d+(?:[,.]\d+)+|\d{4,})": ANY_NUMBER,
}
# Line numbers and exit statuses never vary.
SMALL_NUMBERS = {r"(?<![\w.:])(?<!status )(?<!line )\d+\b": ANY_NUMBER}


def fits(shown, real, varies=False):
    rules = RULES | SMALL_NUMBERS if varies else RULES
    literal, *rest = re.split(f"({'|'.join(rules)})", _squeezed(shown))
    pattern = re.escape(literal)
    for varying, literal in zip(rest[::2], rest[1::2], strict=True):
        pattern += next(rules[rule] for rule in rules if re.fullmatch(rule, varying))
        pattern += re.escape(literal)
    return re.fullmatch(pattern, _squeezed(real)) is not None


def _squeezed(text):
    """The widths of columns follow their numbers."""
    return "".join(" ".join(line.split()) + "\n" for line in text.rstrip().splitlines())
