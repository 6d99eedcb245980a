"""Choosing how a run's programs are started: on the host's files, or in an image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from os import fspath

from emutrace.base.text import Remark
from emutrace.user.launcher import Launcher
from emutrace.user.options import Launch, RunOptions


@contextmanager
def open_launcher(options: RunOptions, launch: Launch, remark: Remark) -> Iterator[Launcher]:
    if options.image is None:
        yield _announced(Launcher(options, launch), remark)
        return
    # Imported here, so that other runs don't wait for tarfile and the rest.
    from emutrace.provision.container import open_image
    from emutrace.user.image_launcher import ImageLauncher

    image = open_image(fspath(options.image), options.arch, remark)
    with ExitStack() as resources:
        yield _announced(ImageLauncher(options, launch, image, resources, remark), remark)


def _announced(launcher: Launcher, remark: Remark) -> Launcher:
    for text in launcher.qemu.remarks:
        remark(text)
    return launcher
