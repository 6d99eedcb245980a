"""Says how to start each recorded program again, and which processes depend on which."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from emutrace.arch import Arch, by_name
from emutrace.format.inputs import Needs, RecordedQemu
from emutrace.format.reader import RecordingReader
from emutrace.provision.qemu.search import (
    NoUsableQemu,
    Qemu,
    built_qemu,
    fetched_qemu,
    find_qemu,
    probe,
    release_of,
)
from emutrace.replay.programs.sandbox import QemuLaunch


class Launches:
    def __init__(self, reader: RecordingReader, needs: Needs, qemu: Path | None) -> None:
        self._reader, self._needs, self._chosen = reader, needs, qemu
        self.parents = {child: parent for child, parent in needs.forks if parent < child}
        self.sharers = frozenset(needs.sharers)
        self._emulators = {each.process_image: each for each in needs.emulators}
        self._qemus: dict[tuple[str, str], Qemu] = {}
        self._addresses: dict[int, list[tuple[int, int]]] = {}  # By the one that was executed.
        self._executed: dict[int, int] = {}  # The start of each forked one's lineage.
        for child, parent in sorted(self.parents.items()):
            self._executed[child] = self._executed.get(parent, parent)
        for image, start, end in needs.addresses:
            self._addresses.setdefault(self._executed.get(image, image), []).append((start, end))

    def lineage(self, image: int) -> Iterator[int]:
        """Give the process image, and those that it was forked from."""
        yield image
        while image in self.parents:
            yield (image := self.parents[image])

    def needed_for(self, images: Iterable[int]) -> frozenset[int]:
        """Give all that must run for these to."""
        needed: set[int] = set()
        for wanted in (images, self.sharers):
            for image in wanted:
                needed.update(takewhile(lambda each: each not in needed, self.lineage(image)))
            if not needed & self.sharers:
                break
        return frozenset(needed)

    def emulator_of(self, image: int) -> RecordedQemu:
        executed = self._executed.get(image, image)
        return self._emulators.get(executed) or RecordedQemu(image, self._reader.head["qemu"], None)

    def arch_of(self, image: int) -> Arch:
        return by_name(self._reader.process_table.process_images[image].arch)

    def launch_of(self, image: int) -> QemuLaunch:
        arch, emulator = self.arch_of(image), self.emulator_of(image)
        key = (arch.name, emulator.version)
        qemu = self._qemus[key] = self._qemus.get(key) or self._find_qemu(arch, emulator.version)
        executed = self._executed.get(image, image)
        return QemuLaunch(qemu, arch, emulator.cpu, _joined(self._addresses.get(executed, [])))

    def _find_qemu(self, arch: Arch, version: str) -> Qemu:
        """Registers are recorded as QEMU keeps them, so it takes one of the same release."""
        usual = find_qemu(arch, self._chosen if arch.name == self._reader.head["arch"] else None)
        if usual.release == release_of(version):
            return usual
        for path in () if usual.is_chosen else (fetched_qemu(arch), built_qemu(arch)):
            with suppress(OSError, NoUsableQemu):
                if path.exists() and (other := probe(path)).release == release_of(version):
                    return other
        release = ".".join(map(str, release_of(version)))
        raise NoUsableQemu(
            f"it was recorded with QEMU {release}, and {usual.path} is {usual.version}",
            f"name a qemu-{arch.qemu} {release} with --qemu or EMUTRACE_QEMU_{arch.name.upper()}; "
            "`emutrace fetch qemu` gets 7.2",
        )


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined
