"""An unpacked image: its files, and how it wants a program to be started."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from emutrace.arch import Arch, by_name
from emutrace.base.errors import ProgramNotFound
from emutrace.provision import links
from emutrace.provision.container.config import Config
from emutrace.provision.container.entries import ImageEntry, read_entries
from emutrace.provision.container.users import User, find_user

CHECKOUT = "/checkout"  # Where a guest finds the folder that emutrace was started in.
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# What an image's folder in the cache holds.
ROOT, CONFIG, ENTRIES = "root", "config.json", "entries.jsonl"


class ContainerImage:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._config = Config.parse((folder / CONFIG).read_bytes())
        self.digest: str = self._config.digest  # Of its configuration: Docker's image id.
        self.arch: Arch = by_name(self._config.architecture)
        self.root: Path = self._folder / ROOT  # Shared by all runs, so never write to it.

    @cached_property
    def user(self) -> User:
        return find_user(self._config.user, self.root)

    @property
    def environment(self) -> Mapping[str, str]:
        """The image's variables, and the PATH and HOME that Docker adds where it has none."""
        pairs = (each.partition("=") for each in self._config.variables)
        stated = {name: value for name, equals, value in pairs if name and equals}
        return {"PATH": DEFAULT_PATH, **stated, "HOME": stated.get("HOME") or self.user.home}

    @property
    def working_directory(self) -> str | None:
        """None if the image names none. Builders write `/` for that, too."""
        named = links.normalize(self._config.working_directory)
        return None if named == "/" else named

    def folder_to_start_in(self, chosen: str | None) -> str:
        if chosen is not None:
            return posixpath.join(CHECKOUT, chosen)
        return self.working_directory or CHECKOUT

    def command(self, given: Sequence[str], entrypoint: str | None = None) -> tuple[str, ...]:
        """Give what `docker run [--entrypoint ENTRYPOINT] IMAGE GIVEN…` would execute."""
        if entrypoint is not None:
            words = (entrypoint, *given) if entrypoint else tuple(given)
        else:
            stated = () if self._config.entrypoint == ("",) else self._config.entrypoint
            words = (*stated, *(given or self._config.default_command))
        if not words or not words[0]:
            raise ProgramNotFound("the image names no command to run: give a PROGRAM")
        return words

    def locate(self, guest_path: str) -> Path:
        """Give the place under `root` that a path means, following links as a guest would."""
        return links.resolve_under(self.root, guest_path)

    def entries(self) -> Iterator[ImageEntry]:
        """Give every path, from `/` on, in a fixed order with each folder before what it holds.

        A file's contents are at `locate(entry.path)`.
        """
        return read_entries(self._folder / ENTRIES)
