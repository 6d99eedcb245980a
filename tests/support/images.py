"""Writes container images, in the layouts of `docker save` and of OCI."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

import zstandard

OCI = "application/vnd.oci.image"
PACKERS = {"": bytes, "gzip": gzip.compress, "zstd": zstandard.compress}
MTIME = 1_600_000_000


def member(name, kind, contents=b"", **fields):
    info = tarfile.TarInfo(name)
    for key, value in {"type": kind, "size": len(contents), "mtime": MTIME, **fields}.items():
        setattr(info, key, value)
    return info, contents


def file(name, contents=b"", mode=0o644, **fields):
    return member(name, tarfile.REGTYPE, contents, mode=mode, **fields)


def program(name, source):
    return file(name, source if isinstance(source, bytes) else Path(source).read_bytes(), 0o755)


def folder(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return member(name, tarfile.SYMTYPE, linkname=str(target), mode=0o777)


def hard_link(name, target):
    return member(name, tarfile.LNKTYPE, linkname=str(target), mode=0o644)


def tar(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, contents in members:
            archive.addfile(info, io.BytesIO(contents))
    return buffer.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob_name(data):
    return f"blobs/{digest(data).replace(':', '/')}"


def config(layers, platform="linux/arm64", **process):
    stated = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
    rootfs = {"type": "layers", "diff_ids": [*map(digest, layers)]}
    return json.dumps({**stated, "config": process, "rootfs": rootfs}).encode()


def docker_files(*layers, tag="saved:latest", **options):
    stated = config(layers, **options)
    names = [f"{number}/layer.tar" for number in range(len(layers))]
    listed = {"Config": f"{digest(stated)[7:]}.json", "RepoTags": [tag], "Layers": names}
    return {
        **dict(zip(names, layers, strict=True)),
        listed["Config"]: stated,
        "manifest.json": json.dumps([listed]).encode(),
    }


def write_archive(path, files):
    Path(path).write_bytes(tar(*(file(name, contents) for name, contents in files.items())))
    return str(path)


def write_folder(path, files):
    for name, contents in files.items():
        Path(path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(path, name).write_bytes(contents)
    return str(path)


def saved(*layers, path="image.tar", **options):
    return write_archive(path, docker_files(*layers, **options))


class Layout:
    """An OCI layout. Each method adds blobs, and gives the descriptor of the topmost."""

    def __init__(self):
        self.blobs = {}

    def blob(self, kind, data):
        self.blobs[blob_name(data)] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def document(self, kind, **fields):
        fields = {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **fields}
        return self.blob(kind, json.dumps(fields).encode())

    def image(self, *layers, packing="gzip", platform="linux/arm64", **process):
        kind = f"layer.v1.tar+{packing}".rstrip("+")
        manifest = self.document(
            "manifest.v1+json",
            config=self.blob("config.v1+json", config(layers, platform, **process)),
            layers=[self.blob(kind, PACKERS[packing](layer)) for layer in layers],
        )
        system, architecture, *_ = platform.split("/")
        return {**manifest, "platform": {"os": system, "architecture": architecture}}

    def index(self, *descriptors):
        return self.document("index.v1+json", manifests=descriptors)

    def files(self, *descriptors):
        index = json.dumps({"schemaVersion": 2, "manifests": descriptors}).encode()
        return {**self.blobs, "oci-layout": b'{"imageLayoutVersion":"1.0.0"}', "index.json": index}
