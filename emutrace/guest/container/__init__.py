"""Container images: from an archive or a Docker engine to a tree in the cache."""

from emutrace.guest.container.entries import Entry, Kind
from emutrace.guest.container.image import CHECKOUT, ContainerImage
from emutrace.guest.container.limits import BadImage
from emutrace.guest.container.sources import open_image
from emutrace.guest.container.users import User

__all__ = ["CHECKOUT", "BadImage", "ContainerImage", "Entry", "Kind", "User", "open_image"]
