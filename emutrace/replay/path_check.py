"""Holds a run against its recording, instruction by instruction, while it goes on."""

from emutrace.analysis.recorded_run import RecordedRun
from emutrace.analysis.stacks import StackNamer
from emutrace.base.c import MAX_BLOCK_INSTRUCTIONS
from emutrace.base.text import printable
from emutrace.capture.session import Session
from emutrace.engine.observers.run_log import RunLog
from emutrace.engine.playback import Playback, Progress


class PathCheck:
    """Threads must take the same turns in both. Make it before the session has any event."""

    def __init__(self, recorded: RecordedRun, session: Session, progress: Progress | None) -> None:
        self._recorded, self._session = recorded, session
        first = recorded.reader.seek(0)
        since = first.time + MAX_BLOCK_INSTRUCTIONS if first.checkpoint else 0
        playback = Playback(recorded.reader, segment=first)
        self._expected, self._seen = (
            RunLog(playback.engine, since),
            RunLog(session.engine, since),
        )
        self._batches = playback.batches(progress)
        self._is_played = False
        self.difference: str | None = None  # Says where.
        session.collectors.append(self._compare)

    @property
    def is_at_end(self) -> bool:
        """Whether all of the recording has come again."""
        return self._is_played and not self._expected.has_more

    def conclude(self, ends_together: bool) -> None:
        """The run is over. Unless it `ends_together`, the recording may end in any block of it."""
        self._seen.state.is_finished = True
        self._compare()
        self._expected.state.is_finished = ends_together
        self._compare()
        if not self.difference and not self.is_at_end:
            self._differ(self._expected, "the replay has ended")
        elif not self.difference and ends_together and self._seen.has_more:
            time = self._seen.first()[0]
            self.difference = f"at {time} the recording ends, and {self._where_we_are()}"

    def _compare(self) -> None:
        while not self.difference:
            if not self._expected.agrees_with(self._seen):
                self._differ(self._expected, self._where_we_are())
            elif self._expected.has_more or self._is_played:
                break
            else:
                self._is_played = next(self._batches, True) is True
        if self.difference or self.is_at_end:  # Keep enough for its last block, and the next.
            self._seen.keep_first(MAX_BLOCK_INSTRUCTIONS + 2)

    def _differ(self, expected: RunLog, replays: str) -> None:
        time, block, index = expected.first()
        function = int(self._recorded.reader.code.blocks(block, 1)[0]["function"])
        frame = StackNamer(self._recorded.reader).frames([(block, index, function, 0, 0)])[-1]
        line = f", {frame.file}:{frame.line}" if frame.file else ""
        place = f"{frame.function} ({frame.address:#x}{line})"
        self.difference = printable(f"at {time} the recording is in {place}, and {replays}")

    def _where_we_are(self) -> str:
        _, block, index = self._seen.first()
        code = self._session.code
        name = code.function_name(int(code.blocks(block, 1)[0]["function"]))
        return printable(f"the replay is in {name} ({code.locate(block, index)[0]:#x})")
