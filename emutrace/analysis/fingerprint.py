"""A hash of the instructions that each thread ran. It is worked out on demand, since it would take
a sixth of the controller's time during the run."""

import hashlib

from emutrace.engine.engine import EngineOptions
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader


def fingerprint(reader: RecordingReader, progress: Progress | None) -> str:
    engine = Playback(reader, EngineOptions(fingerprint=True)).run(progress)
    hashes = engine.take("thread_ends")["hash"].copy()
    hashes.sort()  # Threads have no order that would repeat.
    return hashlib.blake2b(hashes.tobytes(), digest_size=8).hexdigest()
