"""Reads the manual's pages."""

import re
from typing import NamedTuple

from tests.support import CHECKOUT

PAGES = ["README.md", *sorted(str(p.relative_to(CHECKOUT)) for p in CHECKOUT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```(\w*)( varies)?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    varies: bool  # Whether even the small numbers of its output may differ.
    text: str

    def commands(self):
        """Give each command, with the output that is shown for it or None."""
        text = self.text.replace("\\\n", "")
        if self.language == "console":
            return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
        return [(line, None) for line in text.splitlines() if line and self.language == "sh"]


def blocks(page):
    found = FENCED.findall((CHECKOUT / page).read_text())
    return [Block(language, bool(varies), text) for language, varies, text in found]


def prose(page):
    return FENCED.sub("", (CHECKOUT / page).read_text())
