"""A replay's QEMU and all its forks. None can leave the group, so they are ended as one."""

import fcntl
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

# Only for a QEMU that is a script. Recorded code could read anything that came from our own.
SEARCH_PATH = "/usr/local/bin:/usr/bin:/bin"


class Group:
    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], given: Sequence[int], log: int
    ) -> None:
        self.members = 0  # That are still wanted.
        self._lifeline = os.pipe()
        try:
            self._leader = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=given,
                env={"PATH": SEARCH_PATH, **variables},
                start_new_session=True,
            )
        except BaseException:
            self._cut_lifeline()
            raise
        # When either end is closed, as by our death, the kernel sends the other's signal.
        for end in self._lifeline:
            fcntl.fcntl(end, fcntl.F_SETOWN, -self._leader.pid)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    def leave(self) -> None:
        """A process ends when it next reads, or else with the last of its group."""
        self.members -= 1
        if not self.members:
            with suppress(ProcessLookupError):
                os.killpg(self._leader.pid, signal.SIGKILL)
            self._cut_lifeline()
        with suppress(ChildProcessError):
            while os.waitpid(-self._leader.pid, os.WNOHANG if self.members else 0)[0]:
                pass
        if not self.members:
            self._leader.poll()

    def _cut_lifeline(self) -> None:
        for end in self._lifeline:
            os.close(end)
