"""Reads the manual's pages."""

import re

from tests.support import CHECKOUT

PAGES = ["README.md", *sorted(f"docs/{each.name}" for each in CHECKOUT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Give each fenced block's language and text."""
    return FENCED.findall((CHECKOUT / page).read_text())


def prose(page):
    return FENCED.sub("", (CHECKOUT / page).read_text())


def commands(language, text):
    lines = text.replace("\\\n", "").splitlines()
    if language == "console":
        return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    return [line for line in lines if line] if language == "sh" else []
