"""The field numbers of Perfetto's messages, and the pieces that its writers share."""

from functools import lru_cache

from emutrace.base.text import printable
from emutrace.export.protobuf import double, message, number, string

# By message.
PACKET = 1
FTRACE, CLOCK_SNAPSHOT, TIMESTAMP, SEQUENCE, TRACK_EVENT = 1, 6, 8, 10, 11
INTERNED, SEQUENCE_FLAGS, SYSTEM_INFO = 12, 13, 45
COMPRESSED_PACKETS, DEFAULTS, TRACK_DESCRIPTOR = 50, 59, 60
DEFAULT_EVENT, DEFAULT_CLOCK, DEFAULT_TRACK = 11, 58, 11
CLOCKS, CLOCK_ID, CLOCK_TIME, CLOCK_IS_INCREMENTAL = 1, 1, 2, 3
TRACK_UUID, TRACK_NAME, TRACK_PROCESS, TRACK_THREAD, TRACK_PARENT = 1, 2, 3, 4, 5
PID, TID, COMMAND_LINE, THREAD_NAME, PROCESS_NAME = 1, 2, 2, 5, 6
EVENT_CATEGORIES, EVENT_NAMES, NAME_ID, NAME = 1, 2, 1, 2
ANNOTATIONS, EVENT_TYPE, EVENT_TRACK, CATEGORIES, EVENT_NAME = 4, 9, 11, 22, 23
FLOW_IDS, ENDING_FLOW_IDS = 47, 48
TRACK_COUNTER, COUNTER_VALUE = 8, 44
ANNOTATION_INT, ANNOTATION_DOUBLE, ANNOTATION_STRING, ANNOTATION_NAME = 4, 5, 6, 10

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4  # Types of event.


def thread_uuid(pid: int, tid: int) -> int:
    """With a `tid` of 0, that of the process's track."""
    return pid << 32 | tid


def fibre_uuid(fibre: int) -> int:
    return 1 << 62 | fibre


def idle_uuid(process_image: int) -> int:
    """The idle tasks all have id 0, which Perfetto takes for one thread."""
    return 1 << 61 | process_image


def labels(name: str, category: str) -> bytes:
    return string(EVENT_NAME, name) + string(CATEGORIES, category)


@lru_cache(1 << 14, typed=True)
def annotation(name: str, value: int | float | str) -> bytes:
    if isinstance(value, float):
        return message(ANNOTATIONS, string(ANNOTATION_NAME, name), double(ANNOTATION_DOUBLE, value))
    text = printable(str(value))  # Perfetto would end it at a NUL.
    is_small = isinstance(value, int) and -(2**63) <= value < 2**63
    encoded = number(ANNOTATION_INT, int(value)) if is_small else string(ANNOTATION_STRING, text)
    return message(ANNOTATIONS, string(ANNOTATION_NAME, name), encoded)
