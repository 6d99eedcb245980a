"""A hash of the instructions that each thread ran. It is worked out on demand, since it would take
a sixth of the controller's time during the run."""

import hashlib

from emutrace.engine.observers.fingerprint import Fingerprint
from emutrace.engine.playback import Playback, Progress
from emutrace.format.reader import RecordingReader


def fingerprint(reader: RecordingReader, progress: Progress | None) -> str:
    hashes = Playback(reader).observe(Fingerprint, progress).take_rows()
    hashes.sort()  # Threads have no order that would repeat.
    return hashlib.blake2b(hashes.tobytes(), digest_size=8).hexdigest()
