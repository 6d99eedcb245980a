"""Namespaces in which a container image is the root, made without privileges."""

from emutrace.user.namespace.handle import TOOLS, Namespace

__all__ = ["TOOLS", "Namespace"]
