"""Choosing how a request's programs are started: on the host's files, or in an image."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from os import fspath

from emutrace.capture.request import RunRequest
from emutrace.user.launcher import Launcher


@contextmanager
def open_launcher(request: RunRequest, remark: Callable[[str], None]) -> Iterator[Launcher]:
    if request.image is None:
        yield _announced(Launcher(request), remark)
        return
    # Imported here, so that other runs don't wait for tarfile and the rest.
    from emutrace.provision.container import open_image
    from emutrace.user.image_launcher import ImageLauncher

    image = open_image(fspath(request.image), request.arch, remark)
    with ExitStack() as resources:
        yield _announced(ImageLauncher(request, image, resources, remark), remark)


def _announced(launcher: Launcher, remark: Callable[[str], None]) -> Launcher:
    for text in launcher.qemu.remarks:
        remark(text)
    return launcher
