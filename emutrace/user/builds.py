"""Runs several builds of one program alike, for a comparison."""

import signal
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.base.text import Remark
from emutrace.capture.secrecy import Secrecy
from emutrace.compare.behaviour import Written
from emutrace.compare.result import LABELS
from emutrace.provision.program import find_program
from emutrace.user.options import Launch, RunOptions
from emutrace.user.redirected import trace_redirected


@dataclass(frozen=True)
class BuildRun:
    recording: RecordedRun
    streams: dict[str, Written]


def for_programs(
    common: RunOptions, programs: Sequence[str], arguments: Sequence[str]
) -> tuple[list[RunOptions], str | None]:
    """Also give the name that all get as argv[0], so that it is no difference."""
    if len(programs) < 2:
        raise EmutraceError("give two or more builds to compare, and their arguments after --")
    found = [find_program([each]) for each in programs]  # Before any of them takes time to run.
    name = programs[0] if all(len(each.argv) == 1 for each in found) else None
    return [replace(common, command=(each, *arguments)) for each in programs], name


def for_images(
    common: RunOptions, images: Sequence[str], arches: Sequence[str]
) -> list[RunOptions]:
    """By default, a single image is run in each of its architectures."""
    from emutrace.provision.container.sources import architectures

    chosen: list[str | None] = [by_name(each).name for each in arches] or [None]
    if len(images) == 1 and not arches:
        chosen = [each.name for each in architectures(images[0])]
    if len(images) * len(chosen) < 2:
        raise EmutraceError(
            f"image {images[0]} gives only one run: use a multi-architecture image, or name a "
            "second --image or --arch"
        )
    return [replace(common, image=image, arch=arch) for image in images for arch in chosen]


def run_builds(
    builds: Sequence[RunOptions], argv0: str | None, stdin: StrPath | None, remark: Remark
) -> list[BuildRun]:
    """Record NAME.a.emutrace, NAME.b.emutrace and so on, and keep what each run wrote."""
    if len(builds) > len(LABELS):
        raise EmutraceError(f"compare at most {len(LABELS)} builds at once")
    runs, launch = [], Launch(argv0, seed=1, heeds_requests=False)
    for label, options in zip(LABELS, builds, strict=False):
        output = options.output_file(f".{label.lower()}.emutrace")
        with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
            alike = replace(options, output=output, export=False)
            recording = trace_redirected(alike, launch, stdin, stdout, stderr, remark)
            if recording.outcome.signal == signal.SIGINT:
                raise KeyboardInterrupt
            files, hide = (
                {"stdout": stdout, "stderr": stderr},
                Secrecy(alike.added_variables()).hide,
            )
            streams = {name: Written.captured(Path(f.name), hide) for name, f in files.items()}
        runs.append(BuildRun(recording, streams))
    return runs
