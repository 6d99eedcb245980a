"""Getting an image from a Docker engine. Importing this module costs 140 ms."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from requests import RequestException
from urllib3.exceptions import HTTPError

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.provision.container import store
from emutrace.provision.container.archive import open_tar
from emutrace.provision.container.image import ContainerImage
from emutrace.provision.container.manifests import INDEX_TYPES
from emutrace.provision.container.streams import CHUNK

NAME = re.compile(r"[A-Za-z0-9\[][\w.:@\[\]-]*(/[A-Za-z0-9][\w.:@-]*)*", re.ASCII)
PATIENCE_SECONDS = 900  # An engine writes out a whole image before it sends the first byte.


def from_engine(name: str, arch: Arch | None, remark: Remark) -> ContainerImage:
    if not NAME.fullmatch(name):
        raise EmutraceError("it is neither a file nor an image's name: correct --image")
    with _connected() as engine:
        try:
            held = _inspect(engine, name)
        except NotFound:
            held = None
        if held and (arch is None or held.get("Architecture") == arch.docker):
            return _copy(engine, held["Id"], arch, remark)
        # With containerd's store one name may hold several platforms, and only one is told of.
        if held and (held.get("Descriptor") or {}).get("mediaType") in INDEX_TYPES:
            with suppress(EmutraceError):
                return _copy(engine, held["Id"], arch, remark)
        elif held and (image := store.recall(held["Id"], arch)):
            return image
        _pull(engine, name, arch, held, remark)
        return _copy(engine, _inspect(engine, name)["Id"], arch, remark)


@contextmanager
def _connected() -> Iterator[docker.APIClient]:
    try:
        client = docker.from_env(timeout=PATIENCE_SECONDS)
    except DockerException as error:
        raise EmutraceError(
            f"it is no file, and no Docker engine answers ({_cause(error)}): "
            "start one, set DOCKER_HOST, or give an archive from `docker save`"
        ) from None
    try:
        with closing(client):
            yield client.api
    except (DockerException, RequestException, HTTPError) as error:
        raise EmutraceError(
            f"the Docker engine failed ({_cause(error)}): "
            "check the name and the engine, or give an archive from `docker save`"
        ) from None


def _inspect(engine: docker.APIClient, name: str) -> dict[str, Any]:
    return dict(engine.inspect_image(name))  # type: ignore[no-untyped-call]


def _pull(
    engine: docker.APIClient,
    name: str,
    arch: Arch | None,
    held: dict[str, Any] | None,
    remark: Remark,
) -> None:
    platform = f"linux/{arch.docker}" if arch else None
    remark(f"pulling {name}" + (f" for {platform}" if platform else ""))
    try:
        # Once the answer has begun, a failure comes as one more step.
        steps = engine.pull(name, platform=platform, stream=True, decode=True)
        failure = next(filter(None, map(_failure_in, steps)), None)
    except APIError as error:
        failure = _cause(error)
    if failure:
        has = f"has it for {held.get('Architecture')}" if held else "lacks it"
        raise EmutraceError(
            f"the Docker engine {has}, and could not pull it ({failure}): "
            "check the name, --arch and `docker login`"
        )


def _failure_in(step: dict[str, Any]) -> str | None:
    """The API has deprecated `error`."""
    return (step.get("errorDetail") or {}).get("message") or step.get("error")


def _copy(
    engine: docker.APIClient, image_id: str, arch: Arch | None, remark: Remark
) -> ContainerImage:
    if image := store.recall(image_id, arch):
        return image
    remark("copying the image from the Docker engine")
    with store.scratch_file() as file:
        file.writelines(engine.get_image(image_id, CHUNK))
        with open_tar(file) as archive:
            image = store.add(archive, arch, remark)
    store.remember(image_id, arch, image)
    return image


def _cause(error: BaseException) -> str:
    """The libraries wrap one error in another; the innermost says what happened."""
    while not isinstance(error, APIError) and (inner := error.__cause__ or error.__context__):
        error = inner
    said = getattr(error, "explanation", None) or getattr(error, "strerror", None) or error
    return " ".join(str(said).split())
