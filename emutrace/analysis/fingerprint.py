"""A hash of the instructions that each thread ran. It is worked out on demand, since it would take
a sixth of the controller's time during the run."""

import hashlib

from emutrace.replay.engine import Options
from emutrace.replay.playback import Playback, Progress
from emutrace.store.reader import RecordingReader


def fingerprint(reader: RecordingReader, progress: Progress | None) -> str:
    engine = Playback(reader, Options(fingerprint=True)).run(progress)
    hashes = engine.take("thread_ends")["hash"].copy()
    hashes.sort()  # Threads have no order that would repeat.
    return hashlib.blake2b(hashes.tobytes(), digest_size=8).hexdigest()
