"""Container images: from an archive or a Docker engine to a tree in the cache."""

from emutrace.provision.container.entries import EntryKind, ImageEntry
from emutrace.provision.container.image import CHECKOUT, ContainerImage
from emutrace.provision.container.limits import BadImage
from emutrace.provision.container.sources import open_image
from emutrace.provision.container.users import User

__all__ = [
    "CHECKOUT",
    "BadImage",
    "ContainerImage",
    "EntryKind",
    "ImageEntry",
    "User",
    "open_image",
]
