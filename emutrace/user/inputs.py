"""The controller's part in making a program's recording replayable."""

import os
from collections.abc import Container

from emutrace.base import c
from emutrace.base.c import Need
from emutrace.base.text import Remark, from_guest
from emutrace.capture.secrecy import looks_secret
from emutrace.capture.session import Session
from emutrace.format.holes import HoleMaker, is_path
from emutrace.format.inputs import RecordedQemu
from emutrace.user.execs import Executed
from emutrace.user.launcher import Launcher
from emutrace.user.naming.held_files import HeldFile, HeldFiles, told_path
from emutrace.user.options import RunOptions
from emutrace.user.outsiders import Outsiders

MAY_DIFFER, MOST_LACKS = "a replay may differ, since the recording lacks {}", 10


class KeptInputs:
    def __init__(
        self,
        session: Session,
        options: RunOptions,
        launcher: Launcher,
        files: HeldFiles,
        remark: Remark,
    ) -> None:
        """Make it before the plugin is set up."""
        self._launcher, self._writer = launcher, session.writer.keep_inputs()
        self._outsiders, self._remark = Outsiders(session.drain.status().arena_id), remark
        self._lacks: dict[str, None] = {}
        session.drain.keeps_inputs = True
        session.name_variables()
        session.drain.access_rules = session.drain.access_rules._replace(stores=True)
        files.keep_input, self._table = self._on_file, session.process_table
        withheld, public = _divide_variables(options)
        self.sizes = {name: len(os.fsencode(value)) for name, value in withheld.items()}
        self.secrets = {name: value for name, value in withheld.items() if not is_path(value)}
        if withheld:
            self._writer.hole_maker = maker = HoleMaker(withheld, public)
            session.hide_in_events, files.hide = maker.hide_in_events, maker.hide_in_path

    def on_exec(self, process_image: int, image: Executed) -> None:
        cpu = self._launcher.cpu_for(image.program.arch)
        self._writer.needs.emulators.append(RecordedQemu(process_image, image.qemu.version, cpu))

    def on_fork(self, child: int, parent: int) -> None:
        self._writer.needs.forks.append((child, parent))

    def on_need(self, process_image: int, need: int, payload: bytes) -> None:
        if need == Need.ADDRESSES:
            span = c.MemoryChange.unpack(payload)
            self._writer.needs.addresses.append((process_image, span.first, span.second))
        elif need == Need.SHARERS:
            self._writer.needs.sharers.append(process_image)
        elif need == Need.OUTSIDER:
            self._note_lack(from_guest(payload.rstrip(b"\0")))
        else:
            file, path = c.SharedFile.split(payload)
            self._outsiders.add(file.inode, told_path(path), bool(file.is_settled))

    def look_for_outsiders(self, own_pids: Container[int], is_last: bool = False) -> None:
        for each in self._outsiders.search(own_pids, is_last):
            self._note_lack(self._table.hide(each))

    def losses(self) -> list[str]:
        return list(map(MAY_DIFFER.format, self._lacks))

    def _note_lack(self, what: str) -> None:
        if what not in self._lacks and len(self._lacks) < MOST_LACKS:
            self._lacks[what] = None
            self._writer.needs.outsiders.append(what)
            self._remark(MAY_DIFFER.format(what))

    def _on_file(self, key: int, file: HeldFile) -> None:
        self._writer.add_file(key, file.path, file.size, file.read)


def _divide_variables(options: RunOptions) -> tuple[dict[str, str], list[str]]:
    """Give those of which only the length is kept, and the others' values."""
    added = options.added_variables()
    given = {**(options.own_variables() if options.image is None else {}), **added}
    taken = {name for name, value in added.items() if f"{name}={value}" not in options.env}
    withheld = {n: v for n, v in given.items() if v and (n in taken or looks_secret(n, v))}
    return withheld, [value for name, value in given.items() if name not in withheld]
