"""Unpacking Debian packages and their dependencies into a folder, without root.

mmdebstrap knows the archive's address, and has apt check its signatures. No package script runs.
"""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.provision.tools import ToolFailed, run_tool

SUITES = ("bookworm", "trixie", "trixie-backports")
KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
SOURCE = ("source", "--only-source")
ORIGINAL = re.compile(r" \S+_([\d.]+\d)\S*\.orig\.tar\.")
# The host's hooks expect root, and its own package lists.
WITHOUT_HOOKS = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def require_suite(suite: str) -> None:
    if suite not in SUITES:
        raise EmutraceError(f"unknown Debian suite {suite!r}: choose one of {', '.join(SUITES)}")


@dataclass(frozen=True)
class Unpacker:
    scratch: Path  # An empty folder, which the caller removes.
    remark: Remark
    lock: int  # For the tools to inherit.

    def unpack(self, suite: str, arch: str | None, packages: Collection[str], into: Path) -> None:
        """Fill the empty folder `into`. `arch` is Debian's name for it; None is the host's."""
        with _explained(suite):
            self._mmdebstrap(suite, arch, into, [f"--include={','.join(sorted(packages))}"])

    @contextmanager
    def archive(
        self, suite: str, arch: str | None, sources: bool = False
    ) -> Iterator["AptArchive"]:
        """Read a suite's index, to pick packages from it. Backports come with their base."""
        root, base = self.scratch / "apt", suite.removesuffix("-backports")
        options = ["--skip=cleanup", '--extract-hook=cp "$MMDEBSTRAP_APT_CONFIG" "$1/apt.conf"']
        edits = [] if base == suite else [f"1{{p;s/ {base} / {suite} /}}"]
        if sources:
            edits.append(f"/ {suite} /{{p;s/^deb /deb-src /}}")
        options += (f"--setup-hook=sed -i '{edit}' \"$1/etc/apt/sources.list\"" for edit in edits)
        with _explained(suite):
            self._mmdebstrap(base, arch, root, options)
            apt = {"APT_CONFIG": str(root / "apt.conf")}
            yield AptArchive(
                partial(self._run, variables=apt, folder=root),
                root,
                release=() if base == suite else (f"--target-release={suite}",),
            )

    def borrow(self, packages: Sequence[str]) -> Path:
        """Unpack packages of the host's own distribution, with whatever they lack on this host.

        Gives the root of their files, which last as long as the scratch folder.
        """
        self.remark(f"borrowing {' and '.join(packages)} from this host's apt sources")
        try:
            self._download_and_unpack(packages)
        except ToolFailed as failure:
            raise EmutraceError(
                f"downloading {' and '.join(packages)} failed ({failure}): "
                f"check the network, or run `sudo apt install {' '.join(packages)}`"
            ) from None
        return self._borrowed

    def _mmdebstrap(self, suite: str, arch: str | None, into: Path, options: list[str]) -> None:
        if re.search('[:"]', str(into)):
            raise EmutraceError(
                "apt can't work under a path with a colon or a double quote: "
                "set EMUTRACE_CACHE to another folder"
            )
        mmdebstrap, keyring = self._find_tools()
        keyrings = self.scratch / "keyrings"
        keyrings.mkdir()
        shutil.copy(keyring, keyrings)
        command = [
            mmdebstrap,
            "--mode=chrootless",
            "--variant=extract",
            "--format=directory",
            "--skip=check/chrootless",  # It guards against package scripts.
            f"--keyring={keyrings}",
            '--aptopt=Acquire::Languages "none"',
            *(f"--aptopt={setting}" for setting in self._proxy_settings()),
            *([f"--architectures={arch}"] if arch else []),
            *options,
            "--",
            suite,
            str(into),
            *filter(None, [os.environ.get("EMUTRACE_MIRROR")]),
        ]
        self._run(command, self._borrowed_perl())

    @property
    def _borrowed(self) -> Path:
        return self.scratch / "borrowed"

    def _find_tools(self) -> tuple[str, Path]:
        mmdebstrap = shutil.which("mmdebstrap")
        keyring = Path("/", KEYRING)
        missing = [] if mmdebstrap else ["mmdebstrap"]
        if not keyring.exists():
            missing.append("debian-archive-keyring")
            keyring = self._borrowed / KEYRING
        if missing:
            self.borrow(missing)
        return mmdebstrap or str(self._borrowed / "usr/bin/mmdebstrap"), keyring

    def _download_and_unpack(self, packages: Sequence[str]) -> None:
        for folder in ("lists", "archives"):
            (self.scratch / folder / "partial").mkdir(parents=True, exist_ok=True)
        configuration = self.scratch / "apt.conf"
        configuration.write_text(WITHOUT_HOOKS)
        settings = (
            f"Dir::State::Lists={self.scratch / 'lists'}",
            f"Dir::Cache={self.scratch}",
            "Dir::Cache::Archives=archives",
            "Debug::NoLocking=true",
            "Acquire::Languages=none",
        )
        apt = ["apt-get", "-qy", f"--config-file={configuration}"]
        apt += (f"--option={setting}" for setting in settings)
        # One broken third-party source must not stop this; a missing package is noticed next.
        with suppress(ToolFailed):
            self._run([*apt, "update"])
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends"]
        self._run([*apt, *download, *packages])
        for archive in self.scratch.glob("archives/*.deb"):
            self._run(["dpkg-deb", "--extract", str(archive), str(self._borrowed)])
            archive.unlink()

    def _borrowed_perl(self) -> dict[str, str]:
        """A minimal host has Perl, but not the modules that mmdebstrap uses."""
        patterns = ("usr/share/perl/5*", "usr/lib/*/perl/5*")
        folders = [str(path) for pattern in patterns for path in self._borrowed.glob(pattern)]
        return {"PERL5LIB": ":".join(folders)} if folders else {}

    def _proxy_settings(self) -> list[str]:
        """mmdebstrap gives apt a fresh configuration, which would lose the host's way out."""
        lines = self._run(["apt-config", "dump", "--no-empty", "Acquire"])
        return [line for line in lines if re.match(r"(?i)Acquire::https?::\S*Proxy", line)]

    def _run(
        self, command: Sequence[str], variables: Mapping[str, str] = {}, folder: Path | None = None
    ) -> list[str]:
        def watch(line: str) -> None:
            if step := re.match(r"I: (running apt-get \w+|downloading|extracting)", line):
                self.remark(step[1])

        return run_tool(command, self.lock, watch, variables, folder)


@dataclass(frozen=True)
class AptArchive:
    """One suite's packages for one architecture."""

    run: Callable[[Sequence[str]], list[str]]  # Runs a tool in `root`, with apt set up for it.
    root: Path
    release: tuple[str, ...]  # apt's options for preferring the suite to its base.

    def dependencies(self, package: str) -> list[str]:
        """Name what a package needs directly."""
        lines = self.run(["apt-cache", *self.release, "--important", "depends", package])
        return [line.split()[-1] for line in lines if re.match(r"(Pre)?Depends: ", line)]

    def closure(self, packages: Sequence[str]) -> list[str]:
        """Name what apt would install for these on an empty system."""
        plan = ["--simulate", "--no-install-recommends", "install", *packages]
        lines = self.run(["apt-get", *self.release, *plan])
        return [line.split()[1] for line in lines if line.startswith("Inst ")]

    def extract(self, packages: Sequence[str], into: Path) -> None:
        """Unpack exactly these packages."""
        self._download("download", *packages)
        for package in sorted(self.root.glob("*.deb")):
            self.run(["dpkg-deb", "--extract", str(package), str(into)])
            package.unlink()

    def source_version(self, package: str) -> str:
        """The version that its makers gave it. Needs an archive with sources."""
        lines = self.run(["apt-get", *self.release, "--print-uris", *SOURCE, package])
        return next((found[1] for found in map(ORIGINAL.search, lines) if found), "unknown")

    def source(self, package: str) -> Path:
        """Download its makers' archive, without Debian's patches."""
        self._download(*SOURCE, "--download-only", package)
        return next(self.root.glob(f"{package}_*.orig.tar.??"))

    def _download(self, *arguments: str) -> None:
        # As root, apt would download as another user, who can't write here.
        self.run(["apt-get", "-q", *self.release, "--option=APT::Sandbox::User=root", *arguments])


@contextmanager
def _explained(suite: str) -> Iterator[None]:
    try:
        yield
    except ToolFailed as failure:
        raise EmutraceError(
            f"fetching from Debian {suite} failed ({failure}): {_advice(str(failure))}"
        ) from None


def _advice(failure: str) -> str:
    if re.search(r"locate package|installation candidate", failure):
        return "check the package's name"
    if re.search(r"\.deb +404 ", failure):
        return "the archive lists a file that it lacks; try later, or set EMUTRACE_MIRROR"
    if "not signed" in failure:
        return "update the package debian-archive-keyring"
    return "check the network and the free space, or name another archive in EMUTRACE_MIRROR"
