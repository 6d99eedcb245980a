"""The controller's part in making a program's recording replayable."""

from emutrace.base import c
from emutrace.base.c import Need
from emutrace.base.text import from_guest
from emutrace.capture.session import Session
from emutrace.format.inputs import Emulator
from emutrace.user.execs import Executed
from emutrace.user.launcher import Launcher
from emutrace.user.naming.held_files import HeldFile, HeldFiles


class KeptInputs:
    def __init__(self, session: Session, launcher: Launcher, files: HeldFiles) -> None:
        """Make it before the plugin is set up."""
        self._launcher, self._writer = launcher, session.writer.keep_inputs()
        self._outsiders: dict[str, None] = {}
        session.drain.keeps_inputs = True
        session.drain.access_rules = session.drain.access_rules._replace(stores=True)
        files.keep_input = self._on_file

    def on_exec(self, process_image: int, image: Executed) -> None:
        cpu = self._launcher.cpu_for(image.program.arch)
        self._writer.needs.emulators.append(Emulator(process_image, image.qemu.version, cpu))

    def on_fork(self, child: int, parent: int) -> None:
        self._writer.needs.forks.append((child, parent))

    def on_need(self, process_image: int, need: int, payload: bytes) -> None:
        if need == Need.ADDRESSES:
            span = c.MemoryChange.unpack(payload)
            self._writer.needs.addresses.append((process_image, span.first, span.second))
        elif need == Need.SHARERS:
            self._writer.needs.sharers.append(process_image)
        else:
            self._outsiders[from_guest(payload.rstrip(b"\0"))] = None

    def losses(self) -> list[str]:
        return [f"a replay may differ, since it lacks {each}" for each in self._outsiders]

    def _on_file(self, key: int, file: HeldFile) -> None:
        self._writer.add_file(key, file.path, file.size, file.read)
