"""The options that choose a container image and say how to start a program in it."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS = (
    click.option(
        "--image",
        metavar="REF",
        help="Run in this container image: an archive, or a name for Docker. "
        "The current folder is /checkout there, and PROGRAM is optional.",
    ),
    click.option("--entrypoint", metavar="PROGRAM", help="Replace the image's; '' clears it."),
    click.option("-w", "--workdir", metavar="DIR", help="Start in this folder of the image."),
    click.option(
        "-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass it on."
    ),
)


def image_options(command: F) -> F:
    for option in reversed(OPTIONS):
        command = option(command)
    return command
