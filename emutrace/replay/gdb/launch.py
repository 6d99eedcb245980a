"""Finds gdb, tells it about a guest's files, and joins it to the guest."""

import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from emutrace import arch
from emutrace.base import cache
from emutrace.base.errors import EmutraceError
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.replay.gdb.port import LOOPBACK, accept_own

POLL_SECONDS = 0.05
SETTINGS = (
    "set remotetimeout unlimited",  # Any step may have to execute a long run again.
    "set breakpoint pending on",
    # A recording may be a stranger's.
    *(f"set auto-load {each} off" for each in ("gdb-scripts", "libthread-db")),
    "set auto-load safe-path /dev/null",
)


class SymbolFile(NamedTuple):
    path: Path  # On this host. Never one that a recording merely names.
    bias: int


class Debuggee(NamedTuple):
    arch: arch.Arch
    files: Sequence[SymbolFile]  # The program first.
    # Speaks gdb's remote protocol until the connection ends, and says whether another may come.
    serve: Callable[[socket.socket], bool]
    commands: Sequence[str] = ()  # More for gdb, before it connects.


def find_gdb(guest: arch.Arch) -> str:
    """Some distributions build their plain gdb for every architecture."""
    for name in ("gdb-multiarch", f"{guest.triplet}-gdb", "gdb"):
        if shutil.which(name) and (name != "gdb" or _knows(name, guest)):
            return name
    raise EmutraceError(f"found no gdb for {guest.name}: install gdb-multiarch")


def _knows(gdb: str, guest: arch.Arch) -> bool:
    asked = (gdb, "-nx", "-batch", "-ex", "complete set architecture ")
    listed = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    stem = guest.name.replace("_", "-").removesuffix("x")
    return stem in listed or stem.removesuffix("64") + ":" in listed


def run_gdb(gdb: str, debuggee: Debuggee, arguments: Sequence[str]) -> int:
    """Give gdb's exit status."""
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="emutrace-")))
        (script := folder / "gdbinit").write_text(_script(debuggee, folder))
        # Through a descriptor, since TMPDIR may be too long for a socket's path.
        resources.callback(os.close, handle := os.open(folder, os.O_PATH))
        path = f"/proc/{os.getpid()}/fd/{handle}/socket"
        listener = resources.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        listener.listen()
        command = (gdb, "-q", "-x", str(script), "-ex", f"target remote {path}", *arguments)
        child = subprocess.Popen(command, preexec_fn=_unblock_signals)
        resources.callback(child.wait)
        resources.callback(child.terminate)
        # Ctrl-C is for gdb, which passes it on.
        resources.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while child.poll() is None:
            if select.select([listener], [], [], POLL_SECONDS)[0]:
                with listener.accept()[0] as connection:
                    debuggee.serve(connection)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def serve_on_port(listener: socket.socket, debuggee: Debuggee, remark: Remark) -> None:
    """Go on until a debugger kills the guest, or we are interrupted."""
    port, gdb = listener.getsockname()[1], "gdb-multiarch"
    with suppress(EmutraceError):
        gdb = find_gdb(debuggee.arch)
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder, suppress(KeyboardInterrupt):
        # An editor's settings need a name that is the same every time.
        for script in (cache.private_folder("gdb") / f"{port}.gdb", Path(folder, "gdbinit")):
            with suppress(EmutraceError), Output(script) as output:
                output.write(os.fsencode(_script(debuggee, Path(folder))))
                output.publish()
                break
        command = (gdb, "-x", str(script), "-ex", f"target remote {LOOPBACK}:{port}")
        remark(f"waiting for gdb; Ctrl-C ends it: {shlex.join(command)}")
        while True:
            with accept_own(listener, remark) as connection:
                if not debuggee.serve(connection):
                    return


def _script(debuggee: Debuggee, folder: Path) -> str:
    lines = (*SETTINGS, *debuggee.commands, *_symbol_commands(debuggee.files, folder))
    return "".join(f"{line}\n" for line in lines)


def _symbol_commands(files: Sequence[SymbolFile], folder: Path) -> Iterator[str]:
    """A file's name is the guest's choice, so gdb gets a link with a harmless one."""
    for number, (path, bias) in enumerate(files):
        link = Path(tempfile.mkdtemp(dir=folder), re.sub(r"[^\w.+-]", "_", path.name, flags=re.A))
        link.symlink_to(path.absolute())
        verb = "add-symbol-file" if number else "symbol-file"
        command = f"with confirm off -- {verb} -o {bias % 2**64:#x} {shlex.quote(str(link))}"
        yield f"pipe -d QUIETLY -- {command} QUIETLY cat >/dev/null"
