"""Answers the guests' execs, and keeps account of those that leave the trace."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary, finalize

from emutrace.base.c import ExecNews, ExecNote, Obstacle
from emutrace.base.errors import EmutraceError, ProgramNotRunnable
from emutrace.base.text import Remark, shown_words
from emutrace.capture.command import Command
from emutrace.capture.drain import Drain
from emutrace.provision import links
from emutrace.provision.program import Program, resolve_exec
from emutrace.provision.qemu.search import Qemu
from emutrace.symbols.elf import is_elf_for
from emutrace.user import host_processes
from emutrace.user.host_processes import HostProcess
from emutrace.user.launcher import Launcher
from emutrace.user.mailbox import ExecRequest, Mailbox

if TYPE_CHECKING:
    from emutrace.user.passages import DescriptorHandover

REASONS: dict[int, str] = {
    Obstacle.UNREADABLE: "QEMU cannot read it ({})",
    Obstacle.FORMAT: "it is neither an ELF program nor a #! script, and the host ran it",
    Obstacle.PRIVILEGED: "it is set-user-id, set-group-id or has capabilities, which QEMU loses",
    Obstacle.NO_THREADS: "QEMU cannot start between unshare(CLONE_NEWPID) and the next fork",
    Obstacle.NO_QEMU: "QEMU could not be started there ({})",
}
NEVER_ARRIVED = "its QEMU ended early, or could not reach emutrace from its namespace"
ADMISSION_SECONDS = 10  # After that, a QEMU that has not attached the rings never will.


class HeldProgram:
    """It is open while any process runs it, for a /proc/self/exe whose path has gone."""

    def __init__(self, path: Path) -> None:
        descriptor = os.open(path, os.O_PATH)
        finalize(self, os.close, descriptor)
        self.path = f"/proc/{Path('/proc/self').readlink()}/fd/{descriptor}"


class Executed(NamedTuple):
    """What a process runs, from one exec to the next."""

    program: Program
    sysroot: Path | None
    file: HeldProgram
    qemu: Qemu


@dataclass(eq=False, repr=False)
class _Exec:
    """One that has neither failed nor come back into the trace."""

    request: ExecRequest
    process_image: int
    process: HostProcess
    image: Executed | None = None  # None if it goes to the host.
    reason: str = NEVER_ARRIVED
    has_remedy: bool = False  # The user could have it run.
    was_signalled: bool = False
    admitted_at: float | None = None


class Execs:
    def __init__(
        self, drain: Drain, launcher: Launcher, resources: ExitStack, remark: Remark
    ) -> None:
        self._drain, self._launcher, self._remark = drain, launcher, remark
        self._resources = resources
        self._mailbox = Mailbox(drain)
        self._letters: dict[int, bytearray] = {}  # By ticket, as are the next two.
        self._open: dict[int, _Exec] = {}
        self._queue: dict[int, tuple[int, Command]] = {}  # Answers that wait for their user's turn.
        self._signalled: dict[int, float] = {}  # When last, by pid.
        self._admitted = os.geteuid()
        self._files: WeakValueDictionary[tuple[int, int] | None, HeldProgram] = (
            WeakValueDictionary()
        )
        self._sysroots = {launcher.program.arch: launcher.sysroot}
        self._passages: DescriptorHandover | None = None
        self._remarks: set[str] = set()
        self._stands_by = False
        self.first_image = Executed(
            launcher.program, launcher.sysroot, self._keep(launcher.program.path), launcher.qemu
        )
        # By new process image: the old one, and what it runs.
        self.arrivals: dict[int, tuple[int, Executed]] = {}

    def first_command(self) -> Command:
        launcher, arch = self._launcher, self._launcher.program.arch
        if _changes_identity(launcher.program.path):
            name = launcher.program.shown_argv[0]
            self._remark(f"{name} is set-user-id or set-group-id, but QEMU runs it as you")
        arguments = self._drain.plugin_arguments(arch)
        self._mailbox.stand_by(arch, launcher.emulator(arch, launcher.sysroot, arguments))
        return _holding(launcher.first_command(arguments), self.first_image)

    def stand_by(self) -> None:
        """Let guests exec programs of any architecture without us."""
        if self._stands_by:
            return
        self._stands_by = True
        for arch in self._launcher.likely_arches():
            with suppress(EmutraceError):
                sysroot = self._sysroots.get(arch) or self._launcher.usual_sysroot(arch)
                arguments = self._drain.plugin_arguments(arch)
                self._mailbox.stand_by(arch, self._launcher.emulator(arch, sysroot, arguments))

    def read_note(self, news: int, payload: bytes) -> None:
        note, rest = ExecNote.split(payload)
        process_image, ticket, value = note.note.process_image, note.ticket, note.value
        if news in (ExecNews.ASKS, ExecNews.MORE):
            self._letters.setdefault(ticket, bytearray()).extend(rest[:value])
        if news == ExecNews.ASKS:
            self._answer(
                ticket, process_image, ExecRequest.unpack(bytes(self._letters.pop(ticket)))
            )
        elif news == ExecNews.ARRIVED:
            arrived = self._open.pop(ticket)
            if not arrived.image:
                raise ValueError
            self.arrivals[process_image] = (arrived.process_image, arrived.image)
        elif news == ExecNews.FAILED:
            self._on_failure(self._open.pop(ticket), value)
        elif news == ExecNews.SIGNALS:
            for each in self._open.values():
                is_one_of_all = not value and each.process.is_running
                each.was_signalled |= value == each.request.pid or is_one_of_all
            self._signalled[value] = time.monotonic()

    def running(self) -> list[int]:
        """Give the processes that are between two QEMUs, or run without one."""
        return [each.process.pid for each in self._open.values() if each.process.is_running]

    def untraced(self, has_heard_all: bool) -> Iterator[str]:
        """Name the programs that ran unseen, or should have run.

        Unless we have heard all, a QEMU that did not report may have been killed on its way. But
        one in other surroundings may have run out of our reach until then.
        """
        yield from dict.fromkeys(
            f"{shown_words([each.request.given])[0]} was not traced: {each.reason}"
            for each in self._open.values()
            if not each.image
            or each.request.socket_inode
            or (has_heard_all and not each.was_signalled)
        )

    def take_turns(self) -> None:
        """The rings admit one other user at a time, for as long as a QEMU needs to attach them."""
        if self._admitted == os.geteuid() and not self._queue:
            return
        since = time.monotonic() - ADMISSION_SECONDS
        if not any(
            (each.admitted_at or since) > since and each.process.is_running
            for each in self._open.values()
        ):
            self._admitted = next((user for user, _ in self._queue.values()), os.geteuid())
            self._mailbox.admit(self._admitted)
        for ticket, (user, qemu) in list(self._queue.items()):
            if user == self._admitted:
                del self._queue[ticket]
                self._open[ticket].admitted_at = time.monotonic()
                self._mailbox.answer(ticket, qemu)

    def _answer(self, ticket: int, process_image: int, request: ExecRequest) -> None:
        pid = request.pid
        if self._launcher.launch.is_isolated:
            request.socket_inode = 0  # We can't find it by its pid, to hand it anything.
        elif request.socket_inode:
            pid = host_processes.holder_of_socket(pid, request.socket, request.socket_inode)
        process = HostProcess.of(pid, self._launcher.proc)
        entry = self._open[ticket] = _Exec(request, process_image, process)
        # The note of a signal comes by another ring, and may overtake this one.
        entry.was_signalled = time.monotonic() - self._signalled.get(request.pid, 0) < 1
        try:
            image, qemu = self._prepare(request, pid)
            user = self._other_user(request, pid)
            if user is None:
                self._mailbox.answer(ticket, qemu)
            else:
                self._queue[ticket] = (user, qemu)
            entry.image = image
        except EmutraceError as error:
            entry.reason = str(error)
            entry.has_remedy = not (request.obstacle or isinstance(error, ProgramNotRunnable))
            self._mailbox.answer(ticket, None)

    def _prepare(self, request: ExecRequest, pid: int) -> tuple[Executed, Command]:
        if request.obstacle:
            raise EmutraceError(
                REASONS[Obstacle(request.obstacle)].format(os.strerror(request.error))
            )
        launcher, file = self._launcher, self._hold(request, pid)
        program = resolve_exec(request.given, request.argv, lambda _: file.path)
        arch, sysroot = program.arch, None
        if _identity(launcher.root) == (request.root_device, request.root_inode):
            sysroot = launcher.sysroot_for(program)
            self._sysroots[arch] = sysroot or self._sysroots.get(arch)
        else:
            _require_loader(program, launcher.proc / f"{pid}/root")
        chosen = launcher.qemu_for(program)
        copy = self._open_passage(request, pid, chosen) if request.socket_inode else None
        arguments = self._drain.plugin_arguments(arch)
        qemu = launcher.emulator(arch, sysroot, arguments, copy or launcher.startable(chosen, arch))
        image = Executed(program, sysroot, file, chosen)
        return image, _holding(qemu, image)

    def _open_passage(self, request: ExecRequest, pid: int, qemu: Qemu) -> Qemu | None:
        from emutrace.user.passages import DescriptorHandover  # Few runs need them.

        self._passages = self._passages or DescriptorHandover(self._resources)
        return self._passages.open(request, pid, qemu)

    def _hold(self, request: ExecRequest, pid: int) -> HeldProgram:
        """We may not be allowed to look at the process's descriptors."""
        identity = (request.device, request.inode)
        link = self._launcher.proc / f"{pid}/fd/{request.program}"
        for path in (link, self._launcher.on_host(request.real)):
            if identity not in self._files and _identity(Path(path)) == identity:
                with suppress(OSError):
                    return self._keep(Path(path))
        if identity in self._files:
            return self._files[identity]
        raise EmutraceError("emutrace may not read its file")

    def _keep(self, path: Path) -> HeldProgram:
        file = HeldProgram(path)
        return self._files.setdefault(_identity(Path(file.path)), file)

    def _other_user(self, request: ExecRequest, pid: int) -> int | None:
        """Only root's guests can become another. The request's number may be a namespace's."""
        if self._launcher.launch.is_isolated:
            return None
        may_differ = not os.geteuid() and (request.user or request.socket_inode)
        return (host_processes.effective_user(pid) or None) if may_differ else None

    def _on_failure(self, failed: _Exec, error: int) -> None:
        """Without a QEMU or a sysroot, a foreign program fails as on any host. Say what helps."""
        text = f"{shown_words([failed.request.given])[0]} could not run: {failed.reason}"
        if error == errno.ENOEXEC and failed.has_remedy and text not in self._remarks:
            self._remarks.add(text)
            self._remark(text)


def _holding(qemu: Command, image: Executed) -> Command:
    return qemu._replace(environment=(*qemu.environment, f"EMUTRACE_HELD={image.file.path}"))


def _changes_identity(path: Path) -> bool:
    status = path.stat()
    as_user = status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid()
    return bool(as_user or (status.st_mode & stat.S_ISGID and status.st_gid != os.getegid()))


def _require_loader(program: Program, root: Path) -> None:
    """The host's exec then fails, as it should."""
    if program.loader and _identity(root):
        loader = links.resolve_under(root, program.loader)
        if not is_elf_for(loader, program.arch):
            raise EmutraceError(f"its root lacks the loader {program.loader}")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
