"""The options of `emutrace replay`."""

from dataclasses import dataclass

from emutrace.base.output import StrPath
from emutrace.capture.options import OutputOptions, QemuPath


@dataclass(frozen=True)
class ReplayOptions(OutputOptions):
    bundle: StrPath
    qemu: QemuPath = None
