"""The files of a guest that runs in an image, as we reach them from outside."""

import os
from pathlib import Path

from emutrace.base.errors import ProgramNotFound
from emutrace.provision import links
from emutrace.provision.container import CHECKOUT, ContainerImage
from emutrace.user.namespace import Namespace


class ImageFiles:
    def __init__(self, image: ContainerImage, namespace: Namespace) -> None:
        self._image, self._namespace, self._root = image, namespace, namespace.root

    def locate_at_start(self, path: str) -> str:
        absolute = os.path.join(self._namespace.working_directory, path)  # noqa: PTH118
        return str(links.resolve_under(self._root, absolute))

    def look_up(self, name: str, search_path: str) -> str:
        """Find a command as a shell would, and give it as it would be passed to execve."""
        if "/" in name:
            places = [name]
        else:
            places = [f"{folder.rstrip('/') or '.'}/{name}" for folder in search_path.split(":")]
        is_there = os.path.lexists if "/" in name else os.path.isfile
        found = [each for each in places if is_there(self.locate_at_start(each))]
        if not found:
            raise ProgramNotFound(f"{name}: not found in the image: {self._advice(name)}")
        runnable = (each for each in found if os.access(self.locate_at_start(each), os.X_OK))
        return next(runnable, found[0])

    def on_host(self, path: str) -> Path:
        """Give the place on the host that a file came from, if it came from there."""
        if Path(path).is_relative_to(CHECKOUT):
            return self._namespace.checkout / Path(path).relative_to(CHECKOUT)
        return self._image.locate(path)

    def guest_path(self, located: Path) -> str:
        return f"/{located.relative_to(self._root)}"

    def _advice(self, name: str) -> str:
        own = os.path.relpath(name, self._namespace.checkout)
        if not own.startswith("../") and os.path.lexists(own):
            return f"for the one in this folder, write {CHECKOUT}/{own}"
        return f"check the name; this folder is {CHECKOUT} there"
