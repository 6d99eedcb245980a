"""An image's configuration. Its digest names the image, since it lists those of the layers."""

import hashlib
import os
from dataclasses import dataclass

from emutrace.arch import ALL, Arch
from emutrace.provision.container.documents import field, keys, parse, text, texts, words


@dataclass(frozen=True)
class Config:
    raw: bytes
    os: str
    architecture: str
    variant: str
    root_type: str
    layer_digests: tuple[str, ...]  # Of the uncompressed layers, lowest first.
    variables: tuple[str, ...]
    entrypoint: tuple[str, ...]
    default_command: tuple[str, ...]
    working_directory: str
    user: str
    volumes: tuple[str, ...]

    @classmethod
    def parse(cls, raw: bytes) -> "Config":
        document = parse(raw, "its configuration")
        process, root = field(document, "config", {}), field(document, "rootfs", {})
        return cls(
            raw=raw,
            os=text(document, "os") or "linux",
            architecture=text(document, "architecture") or os.uname().machine,
            variant=text(document, "variant"),
            root_type=text(root, "type"),
            layer_digests=texts(root, "diff_ids"),
            variables=texts(process, "Env"),
            entrypoint=words(process, "Entrypoint"),
            default_command=words(process, "Cmd"),
            working_directory=text(process, "WorkingDir"),
            user=text(process, "User"),
            volumes=keys(process, "Volumes"),
        )

    @property
    def digest(self) -> str:
        return f"sha256:{hashlib.sha256(self.raw).hexdigest()}"

    @property
    def platform(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))

    @property
    def arch(self) -> Arch | None:
        """None if we can't run it."""
        known = (arch for arch in ALL if self.architecture in (arch.name, *arch.aliases))
        return next(known, None) if self.os == "linux" else None
