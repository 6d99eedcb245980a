"""The options that choose a container image and say how to start a program in it."""

from collections.abc import Callable
from typing import Any

import click

from emutrace.cli.options import env, in_order

image_options: Callable[[Any], Any] = in_order(
    click.option(
        "--image",
        metavar="REF",
        help="Run in this container image: an archive, or a name for Docker. "
        "The current folder is /checkout there, and PROGRAM is optional.",
    ),
    click.option(
        "--entrypoint", metavar="PROGRAM", help="Replace the image's entry point; '' clears it."
    ),
    click.option("-w", "--workdir", metavar="DIR", help="Start in this folder of the image."),
    env,
)
