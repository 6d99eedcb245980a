"""A guest's process as the host sees it, through /proc."""

import os
import re
from contextlib import suppress
from pathlib import Path

from emutrace.errors import EmutraceError
from emutrace.guest.program import Program

OWN_FILES = re.compile(r"/proc/(self|thread-self)(?=/)|/dev(?=/fd/)")


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except OSError:
        return False


def has_attached(pid: int, shared_memory_id: int) -> bool:
    """Tell one of ours from a stranger that has its pid, by now or in another namespace."""
    maps = b""
    with suppress(OSError):  # The main thread has no maps once it has exited.
        files = Path(f"/proc/{pid}/task").glob("*/maps")
        maps = next(filter(None, map(Path.read_bytes, files)), b"")
    return re.search(rb" %d +/SYSV0+ " % shared_memory_id, maps) is not None


def locate(pid: int, own_program: Path, sysroot: Path | None, path: str) -> str:
    """Give our way to the file that the guest means by `path`."""
    path = OWN_FILES.sub(f"/proc/{pid}", path, 1) if OWN_FILES.match(path) else path
    if path == f"/proc/{pid}/exe":
        return str(own_program)
    if not path.startswith("/"):
        return f"/proc/{pid}/cwd/{path}"
    # QEMU shows the guest the sysroot's file wherever there is one.
    return f"{sysroot}{path}" if sysroot and os.access(f"{sysroot}{path}", os.F_OK) else path


def as_seen_after_exec(program: Program, pid: int) -> Program:
    """Name the program so that the next QEMU finds it, when descriptors may have been closed."""
    located, real = str(program.path), program.path.resolve()
    if not real.exists():
        raise EmutraceError("its file has no name, which QEMU needs")
    is_as_spelled = located == str(Path(f"/proc/{pid}/cwd", program.spelled))
    is_fleeting = program.spelled.startswith(("/proc/", "/dev/"))
    spelled = program.spelled if is_as_spelled and not is_fleeting else str(real)
    return program._replace(path=real, spelled=spelled)
