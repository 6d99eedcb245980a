"""Failures that a user can fix. Each message is one line that names the cause and the remedy."""


class EmutraceError(Exception):
    """The base of the family. The command line prints its `message` and nothing else."""

    for_python = ""  # The message with arguments in place of flags, once it has left the API.

    @property
    def message(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return self.for_python or self.message


class ProgramNotFound(EmutraceError):
    """The program, or the loader that it names, does not exist (a shell's status 127)."""


class ProgramNotRunnable(EmutraceError):
    """The program exists but cannot be executed (a shell's status 126)."""


class MachineFailed(EmutraceError):
    """A guest did not boot, or its QEMU died. `last_lines` are those of its console and of QEMU."""

    def __init__(self, message: str, last_lines: tuple[str, ...]) -> None:
        super().__init__(message)
        self.last_lines = last_lines

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A cluster's worker may raise it."""
        return type(self), (self.message, self.last_lines)


class BadRecording(EmutraceError):
    """A file is no recording, is damaged, or comes from a later release."""
