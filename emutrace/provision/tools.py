"""Running the host's tools for a fetch or a build, so that none outlives it."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from emutrace.base.text import from_guest

GRACE_SECONDS = 2
# How apt and mmdebstrap, configure and meson, a compiler, and tar begin to say what went wrong.
COMPLAINT = re.compile(r"^E: (.*)|ERROR: (.*)|(.*: (?:fatal )?error: .*)|^(?:tar|xz): (.*)")


class ToolFailed(Exception):
    """Carries the line in which the tool says why."""


def run_tool(
    command: Sequence[str],
    lock: int,
    watch: Callable[[str], None],
    variables: Mapping[str, str] = {},
    folder: Path | None = None,
) -> list[str]:
    """Give its output's lines. It inherits `lock`, which so outlasts a fetch that was killed."""
    lines = []
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "LC_ALL": "C.UTF-8", **variables},
        cwd=folder,
        pass_fds=[lock],
        start_new_session=True,
    ) as tool:
        assert tool.stdout
        try:
            for raw in tool.stdout:
                lines.append(from_guest(raw).strip())
                watch(lines[-1])
        except BaseException:
            _end(tool)
            raise
    if tool.returncode:
        complaints = [
            found[found.lastindex or 0] for found in map(COMPLAINT.search, lines) if found
        ]
        raise ToolFailed((complaints or lines[-1:] or [f"exit status {tool.returncode}"])[0])
    return lines


def _end(tool: subprocess.Popen[bytes]) -> None:
    """End all that it started, so that nothing writes to a folder while that is removed."""
    # Ninja gives each compiler a process group of its own, and passes only this signal on.
    os.killpg(tool.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        tool.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(tool.pid, signal.SIGKILL)
