"""Hands a bundle's run to gdb.

Going backwards is QEMU's own doing: it logs the run once, and then gets to any earlier instruction
by loading a snapshot and following the log. It can do that for one vCPU only.
"""

import os
import select
import signal
import socket
import struct
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

from emutrace.base.errors import MachineFailed
from emutrace.capture.drain import Drain
from emutrace.capture.options import OutputOptions
from emutrace.replay.gdb.launch import Debuggee, SymbolFile
from emutrace.replay.machine.replayer import Follower, MachineReplayer
from emutrace.replay.replayer import Replayed
from emutrace.vm import snapshots
from emutrace.vm.emulator import path_to, scratch_file
from emutrace.vm.guest import Guest
from emutrace.vm.monitor import socket_options
from emutrace.vm.notes import messages_in
from emutrace.vm.start_up import StartUp
from emutrace.vm.trace import VmResult

SLOWEST_REPLAY = 5  # Times the logged run.
CLUSTER_BITS = 16


def open_debuggee(
    replayer: MachineReplayer, at: int | None, pid: int | None, resources: ExitStack
) -> Debuggee:
    """The guest waits, about to get its program."""
    opened, remark = replayer.open_guest(resources), replayer.remark
    guest, follower = opened.guest, Follower(replayer.recording, is_question=True)
    folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-"))
    traced = follower.trace(guest, OutputOptions(output=f"{folder}/", export=False), remark)
    Replayed(traced, replayer.explained(follower.difference, opened)).checked()
    restoring = snapshots.restore_options(
        guest, snapshots.open_snapshot(guest, resources, None, remark)
    )
    logged = _log_the_run(guest, restoring, traced, resources)
    if isinstance(logged, str):
        remark(f"gdb can only go forwards: {logged}")
    path, stub = _private_socket(resources)
    flag, chardev = socket_options("gdb", stub.fileno())
    options = (*(restoring if isinstance(logged, str) else logged), flag)
    options += (f"{chardev},server=on,wait=off",)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    machine, _ = _start(guest, options, resources, stub.fileno())
    if isinstance(logged, str):
        machine.restart_timers()
    machine.be_patient()
    machine.monitor_command("gdbserver chardev:gdb", success="Waiting for gdb")
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def serve(client: socket.socket) -> bool:
        with socket.socket(socket.AF_UNIX) as qemu, suppress(OSError):
            qemu.connect(path)
            other = {client: qemu, qemu: client}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return source is client
                    other[source].sendall(data)
        return False

    return Debuggee(guest.hardware.arch, _program_files(traced), serve)


def _private_socket(resources: ExitStack) -> tuple[str, socket.socket]:
    """Its path goes through a descriptor, since TMPDIR may be too long for a socket's."""
    folder = os.open(resources.enter_context(tempfile.TemporaryDirectory()), os.O_PATH)
    resources.callback(os.close, folder)
    path, stub = f"/proc/self/fd/{folder}/gdb", socket.socket(socket.AF_UNIX)
    resources.enter_context(stub).bind(path)
    stub.listen()
    return path, stub


def _start(
    guest: Guest,
    options: Sequence[str],
    resources: ExitStack,
    *descriptors: int,
    patience: float | None = None,
) -> tuple[StartUp, Drain]:
    drain = resources.enter_context(Drain())
    drain.system.pretends = drain.system.lingers = True
    feed = guest.feed(resources, image=False, payload=True).fileno()
    plugin = drain.plugin_options(guest.qemu, guest.hardware.arch, feed=str(feed))
    return StartUp(guest, (*options, *plugin), [feed, *descriptors], resources, patience), drain


def _log_the_run(
    guest: Guest, restoring: Sequence[str], traced: VmResult, resources: ExitStack
) -> tuple[str, ...] | str:
    """Give the options that follow the log, or the reason why there is none."""
    if guest.hardware.cpus > 1:
        return "QEMU logs no machine with several vCPUs"
    disk, log = scratch_file(resources), scratch_file(resources)
    disk.write(_empty_qcow2())
    disk.flush()
    drive = ("-drive", f"if=none,format=qcow2,file={path_to(disk)}")
    with ExitStack() as step:
        machine, _ = _start(guest, (*restoring, *drive), step)
        machine.finish_restoring()
        machine.restart_timers()
        machine.monitor.ask("blockdev-set-active", active=True)  # An older QEMU needs none.
        machine.monitor_command("savevm booted")
        machine.quit()

    def options(mode: str) -> tuple[str, ...]:
        icount = f"rr={mode},rrfile={path_to(log)},rrsnapshot=logged"
        return (*snapshots.board_options(guest), *drive, "-icount", icount)

    with ExitStack() as step:
        machine, drain = _start(guest, (*options("record"), "-loadvm", "booted"), step)
        drain.system.tick_limit, messages = guest.tick_limit, set[str]()
        expected = traced.behaviour

        def is_over() -> bool:
            messages.update(messages_in(drain.notes()))
            return "timeout" in messages or "STOP" in machine.monitor.events

        began = time.monotonic()
        machine.ask("cont")
        machine.wait_until(is_over)
        patience = SLOWEST_REPLAY * (time.monotonic() - began + 1)
        icount = machine.ask("query-replay")["icount"]
        machine.quit()
    is_same = "timeout" in messages if expected.outcome.timed_out else icount == expected.icount
    if not is_same:
        return "this QEMU changes the run when it logs it"
    if not _can_step_back(guest, options("replay"), icount, patience):
        return "this QEMU gets stuck on the way back for this architecture"
    return options("replay")


def _can_step_back(guest: Guest, options: Sequence[str], end: int, patience: float) -> bool:
    with ExitStack() as resources, suppress(MachineFailed):
        machine, _ = _start(guest, options, resources, patience=2 * patience)
        late = end - (end - machine.ask("query-replay")["icount"]) // 8
        for goal in (late, late - 1):
            machine.ask("replay-seek", icount=goal)
            machine.wait_until(lambda: machine.ask("query-status")["status"] == "paused")
        return bool(machine.ask("query-replay")["icount"] == late - 1)
    return False


def _empty_qcow2() -> bytes:
    """A disk of no size, to hold snapshots: a header, a table of counts, and those counts."""
    cluster = 1 << CLUSTER_BITS
    header = struct.pack(">4sI12xI24xQI36xII", b"QFI\xfb", 3, CLUSTER_BITS, cluster, 1, 4, 104)
    parts = (header, struct.pack(">Q", 2 * cluster), struct.pack(">3H", 1, 1, 1))
    return b"".join(each.ljust(cluster, b"\0") for each in parts)


def _program_files(traced: VmResult) -> list[SymbolFile]:
    reader = traced.recording.reader
    name, modules = PurePosixPath(reader.head["command"][0]).name, reader.code.modules
    return [
        SymbolFile(Path(modules[module].path or ""), bias)
        for module, bias in reader.code.placements
        if modules[module].name == name
    ][:1]
