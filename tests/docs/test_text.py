"""What the pages name exists: files, headings, commands, options and verbs."""

import posixpath
import re
import subprocess
import sys

import click
import pytest

from emutrace import cli
from tests.docs.pages import PAGES, blocks, prose
from tests.support import CHECKOUT

# Those of other programs.
FOREIGN_OPTIONS = {
    "--coverage",
    "--emutrace-update",
    "--interpreted-frames-native-stack",
    "--perf-basic-prof",
    "--perf-prof",
}
FOREIGN_FILES = {"test.py", "test.c", "example.c", "usr/lib/debug/", "usr/lib/debug/.build-id/"}
SOURCE_FOLDERS = {"emutrace", "plugins", "launcher", "images"}
SOURCE_FOLDERS |= {"benchmarks", "docs", "examples", "scripts", "tests"}


def options_of(command):
    own = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
    inner = getattr(command, "commands", {}).values()
    return own.union({"--help"}, *map(options_of, inner))


@pytest.fixture(scope="module")
def options():
    context = click.Context(cli.emutrace)
    return {name: options_of(cli.emutrace.get_command(context, name)) for name in cli.COMMANDS}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield posixpath.normpath(posixpath.join(page, "..", path) if path else page), anchor


def snippets(page):
    inline = (each.replace("\n", " ") for each in re.findall(r"`([^`]+)`", prose(page)))
    return [*inline, *(line for block in blocks(page) for line, _ in block.commands())]


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    for path, anchor in links(page):
        assert (CHECKOUT / path).exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_links_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links("README.md")}


@pytest.mark.parametrize("page", PAGES)
def test_no_block_escapes_the_walk_throughs(page):
    assert "```" not in prose(page)
    for language, _, text in blocks(page):
        assert language in ("sh", "console", "python", "output", "c", "text")
        assert language != "console" or text.startswith("$ ")
        assert language != "text" or not re.search(r"^(\$ )?emutrace ", text, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_options_exist(page, options):
    for snippet in snippets(page):
        first, *rest = snippet.partition(" #")[0].partition(" -- ")[0].split() or [""]
        named = set(re.findall(r"(?<!\S)--[a-z][a-z-]*", " ".join([first, *rest])))
        if first == "emutrace" and rest and not rest[0].startswith("-"):
            assert named <= options[rest[0]], snippet
        elif first in options:
            assert named <= options[first], snippet
        elif first.startswith("--"):
            assert named <= FOREIGN_OPTIONS.union(*options.values()), snippet


@pytest.mark.parametrize("page", PAGES)
def test_verbs_exist(page):
    verbs = re.findall(r"^([\w-]+):.*## ", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    for snippet in snippets(page):
        if verb := re.match(r"make (\w[\w-]*)", snippet):
            assert verb[1] in verbs


@pytest.fixture(scope="module")
def source_paths():
    """Each file and folder of the source, with any number of its leading folders left out."""
    found = (each for folder in SOURCE_FOLDERS for each in (CHECKOUT / folder).rglob("*"))
    paths = (each.relative_to(CHECKOUT).parts for each in found)
    return {"/".join(parts[first:]) for parts in paths for first in range(len(parts))}


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_exist(page, source_paths):
    words = {word for snippet in snippets(page) for word in snippet.split()} - FOREIGN_FILES
    # Capitals, as in NAME.py, stand for a name of the reader's.
    for path in filter(re.compile(r"\w[a-z0-9_./-]*(Dockerfile)?").fullmatch, words):
        if path.partition("/")[0] in SOURCE_FOLDERS and "/" in path:
            assert (CHECKOUT / path).exists(), path
        elif path.endswith((".c", ".h", ".py", ".tsv", "/")):
            assert path.rstrip("/") in source_paths, path


def test_the_command_reference_is_current():
    made = subprocess.check_output([sys.executable, CHECKOUT / "scripts/command_reference.py"])
    assert (CHECKOUT / "docs/commands.md").read_text() == made.decode(), "run `make docs`"
