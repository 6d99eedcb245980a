"""Keeps git's credentials out of a guest, and leaves what `git describe` and the like need.

A token may stand under any key of a configuration, and in any file that a tool left under `.git`.
So what is known to be harmless is kept, and the rest is left out.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from emutrace.provision.guest_files import cpio

# By their paths in a repository's folder.
CONFIGURATION = re.compile(r"config(\.worktree)?")
WHOLE = re.compile(
    r"(objects|refs|reftable|lfs/objects|annex/objects)/.*|(shared)?index(\.\w+)?|packed-refs"
    r"|shallow|commondir|gitdir|description|info/(exclude|attributes|sparse-checkout|grafts)",
    re.DOTALL,
)
WITH_URLS = re.compile(r"[A-Z_]*(HEAD|MSG)|logs/.*", re.DOTALL)
HARMLESS_SETTING = re.compile(
    rb"core\.(repositoryformatversion|bare|worktree|filemode|symlinks|ignorecase|abbrev|eol"
    rb"|autocrlf|logallrefupdates|precomposeunicode|sparsecheckout\w*)|(extensions|index)\.\w+"
    rb"|user\.(name|email)|remote\.(url|fetch|promisor|partialclonefilter)"
    rb"|branch\.(remote|merge)|submodule\.(url|active|ignore)|gc\.auto"
)
CREDENTIAL = re.compile(rb"(?i)extraheader|cookie|credential|pass|token|secret|key|://[^/\s]*[@:]")
URL = re.compile(rb"(?<=://)(?:[^/\s]*@)?([^\s?\"]*)(?:\?[^\s\"]*)?")
SETTING = re.compile(
    rb'^[ \t]*(?:\[([\w-]+)((?:[^]"\n]|"(?:\\.|[^"\n])*")*)\])?[ \t]*'
    rb'(?:([\w-]+)[ \t]*(?:=[ \t]*((?:\\\n|\\.|"(?:\\\n|\\.|[^"\n])*"|[^\n#;])*))?)?',
    re.MULTILINE,
)
STORE = re.compile(rb"--file[= ]['\"]?([^\s'\"]+)")
STORE_NAME = ".git-credentials"


def without_credentials(entries: Mapping[str, cpio.Entry]) -> dict[str, cpio.Entry]:
    """It goes by where each file is on the host, whatever it is called in the guest."""
    real, repository_of = cache(os.path.realpath), cache(_repository_of)
    files = {name: e.content for name, e in entries.items() if isinstance(e.content, Path)}
    sources = [(name, Path(real(file.parent), file.name)) for name, file in files.items()]
    sources += [(name, file.resolve()) for name, file in sources if file.is_symlink()]
    folders = {file.parent for _, file in sources}
    near = (folder / ".git" for folder in {*folders, *(p for f in folders for p in f.parents)})
    repositories = {*map(repository_of, folders), *filter(os.path.isdir, near)}
    named: set[Path] = set()
    for repository in filter(None, repositories):
        for name in ("config", "config.worktree"):
            _add_named_files(repository / name, named)

    kept = dict(entries)
    for name, file in sources:
        content = _harmless(file, repository_of(file.parent), file in named)
        if content is None:
            kept.pop(name, None)
        elif isinstance(content, bytes) and name in kept:
            kept[name] = replace(kept[name], content=content, size=len(content))
    return kept


def _repository_of(folder: Path) -> Path | None:
    """That of a submodule lies inside another, and so may a whole work tree."""
    for each in (folder, *folder.parents):
        has_parts = any(os.path.lexists(each / name) for name in ("objects", "commondir"))
        if each.name == ".git" or (has_parts and os.path.lexists(each / "HEAD")):
            return each
        if os.path.lexists(each / ".git"):
            break
    return None


def _harmless(file: Path, repository: Path | None, is_named: bool) -> Path | bytes | None:
    inside = str(file.relative_to(repository)) if repository else ""
    if file.name == STORE_NAME:
        return None
    if WITH_URLS.fullmatch(inside):
        return URL.sub(rb"\1", file.read_bytes())
    is_configuration = is_named or CONFIGURATION.fullmatch(inside)
    if repository and ".git" in repository.parts and not WHOLE.fullmatch(inside):
        return _harmless_settings(file.read_bytes()) if is_configuration else None
    # Elsewhere it may be a tracked file or a test's data, which must not change needlessly.
    if is_configuration and CREDENTIAL.search(text := file.read_bytes()):
        return _harmless_settings(text)
    return file


def _settings(text: bytes) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """Give each one's section, subsection as it is written, key and value."""
    section = subsection = b""
    for found in SETTING.finditer(text):
        if found[1]:
            section, subsection = found[1].lower(), found[2]
        if found[3]:
            yield section, subsection, found[3].lower(), b"true" if found[4] is None else found[4]


def _harmless_settings(text: bytes) -> bytes:
    kept = b"".join(
        b"[%s%s]\n\t%s = %s\n" % (section, subsection, key, value)
        for section, subsection, key, value in _settings(text)
        if HARMLESS_SETTING.fullmatch(b"%s.%s" % (section, key))
    )
    return URL.sub(rb"\1", kept)


def _add_named_files(configuration: Path, named: set[Path]) -> None:
    """Those that it includes, and those in which it has credentials or cookies stored."""
    if not (configuration.is_file() and os.access(configuration, os.R_OK)):
        return
    for section, _, key, value in _settings(configuration.read_bytes()):
        if section in (b"include", b"includeif") or key in (b"cookiefile", b"sslkey"):
            paths = [value.strip().strip(b'"')]
        else:
            paths = STORE.findall(value) if section == b"credential" else []
        for path in map(os.fsdecode, paths):
            for start in (configuration.parent, configuration.parent.parent):
                file = Path(os.path.realpath(start / os.path.expanduser(path)))  # noqa: PTH111
                if file not in named:
                    named.add(file)
                    _add_named_files(file, named)
