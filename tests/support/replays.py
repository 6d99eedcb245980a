"""Makes any test of `run` a test of `record` and `replay` too.

Mark a test `replayed`, or give pytest `--replay` for all. As a program, this is that `emutrace`.
"""

from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from emutrace.__main__ import main
from emutrace.format.reader import RecordingReader
from emutrace.replay.programs.differences import describe
from emutrace.replay.programs.execution import Execution
from emutrace.replay.programs.sandbox import Failed
from emutrace.user import run
from tests.support import EMUTRACE

trace = run.trace


def replay(path, qemu=None):
    """Execute a recording again, and give what it wrote to stdout and to stderr."""
    shown = {1: bytearray(), 2: bytearray()}
    reader = RecordingReader(Path(path))
    with Execution(reader, qemu, show=lambda stream, data: shown[stream].extend(data)) as execution:
        try:
            execution.run_to()
        except Failed as failed:
            raise AssertionError(f"{path}: {describe(failed, execution)}") from None
    return bytes(shown[1]), bytes(shown[2])


def _record_and_replay(options, remark, launch=run.USUAL_LAUNCH):
    if options.start_at or options.last or options.paused:
        return trace(options, remark, launch)
    result = trace(options, remark, launch._replace(keeps_inputs=True, heeds_requests=False))
    replay(result.recording.path, options.qemu and Path(options.qemu))
    return result


@contextmanager
def replaying_every_run():
    module, EMUTRACE[-1] = EMUTRACE[-1], __name__
    try:
        with mock.patch.object(run, "trace", _record_and_replay):
            yield
    finally:
        EMUTRACE[-1] = module


if __name__ == "__main__":
    with replaying_every_run():
        main()
