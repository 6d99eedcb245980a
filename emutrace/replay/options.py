"""The options of `emutrace replay`."""

from dataclasses import dataclass
from typing import Annotated

from emutrace.base.options import Option
from emutrace.base.output import StrPath
from emutrace.base.quantities import count
from emutrace.capture.options import OutputOptions, QemuPath

Since = Annotated[int | None, Option("--from T", "Start at this time.", count)]
Until = Annotated[int | None, Option("--to T", "End at this time.", count)]


@dataclass(frozen=True, kw_only=True)
class WindowOptions(OutputOptions):
    start: Since = None
    end: Until = None


@dataclass(frozen=True, kw_only=True)
class ReplayOptions(WindowOptions):
    qemu: QemuPath = None


@dataclass(frozen=True)
class BundleOptions(WindowOptions):
    bundle: StrPath
    qemu: QemuPath = None
