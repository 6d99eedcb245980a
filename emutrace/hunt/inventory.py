"""What went into a bundle, for whoever is about to share it."""

import os
import shutil
import stat
import subprocess
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.text import shown_words
from emutrace.replay.machine.archives import File
from emutrace.replay.machine.redaction import Redacted
from emutrace.user.isolation.runs import Isolation
from emutrace.vm import contents, launch
from emutrace.vm.guest import Guest


@dataclass(frozen=True)
class BundledFile:
    path: str  # In the guest.
    size: int
    origin: str  # "host", "image", "initrd" or "stdin".
    private: bool  # Others can't read it.
    git_ignored: bool


@dataclass(frozen=True)
class Inventory:
    files: tuple[BundledFile, ...]  # Those that deserve a look come first.
    files_left_out: int
    variables: tuple[str, ...]  # The names of those of -e whose values it holds.
    variables_left_out: tuple[str, ...]


def described(guest: Guest, files: Collection[File]) -> dict[File, BundledFile]:
    payload = (each for each in files if each.archive == "payload")
    sources = {each: guest.sources[each.path] for each in payload if each.path in guest.sources}
    ignored = _ignored_by_git(sources.values())

    def describe(file: File) -> BundledFile:
        origin = "host" if file.archive == "payload" else file.archive
        mode, path, source = file.member.mode, file.path, sources.get(file)
        if path == launch.INPUT:
            origin, path = "stdin", "/dev/stdin"
        elif guest.image and origin != "initrd":
            path = path.removeprefix(contents.ROOT)
        if source and source.exists():  # A program's mode is not the host's.
            mode = source.stat().st_mode
        (shown,), is_private = shown_words([path]), not mode & stat.S_IROTH
        return BundledFile(shown, file.member.size, origin, is_private, source in ignored)

    return {each: describe(each) for each in files}


def inventory_of(redacted: Redacted) -> Inventory:
    guest = redacted.guest
    files = _in_order(described(guest, redacted.kept).values())
    added = [each for each in guest.variables if not each.is_images]
    given, taken = (tuple(e.name for e in added if e.is_taken == it) for it in (False, True))
    return Inventory(files, redacted.left_out, given, taken)


def inventory_of_trial(run: RecordedRun, opened: Iterable[str], isolation: Isolation) -> Inventory:
    """It leaves out the files that the trial made itself."""
    launcher, files = isolation.launcher, []
    loaded = (each.path or "" for each in run.reader.code.modules)
    paths = (each for each in (*loaded, *opened) if not each.startswith(("/proc/", "/sys/")))
    sources = {each: launcher.on_host(each) for each in paths if each.startswith("/")}
    sources = {path: source for path, source in sources.items() if os.path.isfile(source)}  # noqa: PTH113
    ignored = _ignored_by_git(each for path, each in sources.items() if launcher.is_hosts(path))
    for path, source in sources.items():
        status, origin = source.stat(), "host" if launcher.is_hosts(path) else "image"
        (shown,), is_private = shown_words([path]), not status.st_mode & stat.S_IROTH
        files.append(BundledFile(shown, status.st_size, origin, is_private, source in ignored))
    if size := len(isolation.stdin):
        files.append(BundledFile("/dev/stdin", size, "stdin", isolation.is_stdin_private, False))
    return Inventory(_in_order(files), 0, (), tuple(run.withheld))


def _in_order(files: Iterable[BundledFile]) -> tuple[BundledFile, ...]:
    def rank(file: BundledFile) -> tuple[object, ...]:
        is_usual = file.origin == "image" or file.path.startswith(("/usr/", "/lib"))
        return not file.private, not file.git_ignored, is_usual, "/.git/" in file.path, file.path

    return tuple(sorted(files, key=rank))


def _ignored_by_git(files: Iterable[Path]) -> set[Path]:
    """Each repository is asked about its own, since git won't look into a submodule."""
    by_top: dict[Path, dict[bytes, Path]] = {}
    for file in files:
        real = file.resolve()
        if top := next((each for each in real.parents if os.path.lexists(each / ".git")), None):
            by_top.setdefault(top, {})[os.fsencode(real)] = file
    ignored: set[Path] = set()
    # A container's checkout often has another owner. The monitor is all that would run from it.
    git = (
        "git",
        "-c",
        "safe.directory=*",
        "-c",
        "core.fsmonitor=",
        "check-ignore",
        "-z",
        "--stdin",
    )
    for top, asked in by_top.items() if shutil.which("git") else ():
        done = subprocess.run(git, cwd=top, input=b"\0".join(asked), capture_output=True)
        ignored.update(asked[name] for name in done.stdout.split(b"\0") if name in asked)
    return ignored
