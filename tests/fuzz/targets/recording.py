"""Every command that reads a recording, given one whose checksums hold."""

import random
import zlib
from pathlib import Path

import numpy as np

import emutrace
from emutrace.base.errors import BadRecording
from emutrace.export import FORMATS
from emutrace.format.chunks import Buffers, ChunkKind, ChunkWriter
from emutrace.format.events import EventEncoder, decode_events
from tests.fuzz import mutations
from tests.fuzz.recordings import made_up_recording, real_recordings
from tests.fuzz.sealing import invoke, opened, sealed

WATCHED = ("emutrace.format", "emutrace.analysis", "emutrace.export", "emutrace.recording")
LONGEST = 1 << 18
COMMANDS = (
    *("info", "info --json", "info --console", "stack", "stack --json", "stack --at 100"),
    *("report", "report --tree", "report --callers work", "report --callers f518"),
    *("report --lines -n 3", "report --asm -n 3 --json", "syscalls -k", "syscalls --json -e %file"),
    *("syscalls -c", "events", "events --json", "dump -n 200", "dump --from 90 -n 50 --json"),
    *("who-wrote {} counter", "who-wrote {} 0x70000000 --json", "memory {} counter"),
    *("memory {} 0x70000000 --at 99", "diff {} {} --html page -o both", "diff {} intact --json"),
    *(f"export -f {name} -o out" for name in FORMATS),
    *(f"export -f {name} -o out --from 50 --to 9k" for name in ("perfetto", "callgrind", "pprof")),
    *(f"export -f {name} -o out --clock wall" for name in ("perfetto", "chrome")),
    *(f"export -f {name} -o out --from 120 --to 190" for name in ("folded", "firefox", "fxt")),
    *("export -o out --max-slices 9", "export -o out --watch counter"),
)
COMMANDS_PER_INPUT = 3


def live_seeds(folder):
    return real_recordings(folder)


def seeds(folder):
    return (made_up_recording(folder, seed, seed % 2) for seed in range(6))


def check(data):
    if not Path("intact").exists():
        Path("intact").write_bytes(made_up_recording(Path(), 0, False))
    Path("input").write_bytes(data)
    for command in random.Random(zlib.crc32(data)).sample(COMMANDS, COMMANDS_PER_INPUT):
        check_command(command, "input")
    recording = emutrace.open("input")  # No command asks for these.
    list(recording.calls()), list(recording.accesses())


def check_command(command, path):
    line = command.replace("{}", path) if "{}" in command else f"{command} {path}"
    status, output, errors = invoke(*line.split())
    assert status in (0, 1, 2), line
    assert status != 2 or errors.splitlines()[-1].startswith("emutrace: "), line
    assert not {"\x1b", "\0"} & set(output + errors), f"{line}: a terminal would act on it"
    return status, output, errors


def mutate(data, dice):
    Path("parent").write_bytes(data)
    try:
        chunks = opened("parent")
    except (BadRecording, ValueError):
        return data
    for _ in range(dice.choice((1, 1, 2, 4))):
        if dice.random() < 0.05 or not chunks:
            chunks = mutations.changed_row(chunks, dice, _with_other_header)
        else:
            (chunk,) = dice.choices(chunks, [1 + 2 * (c.kind == ChunkKind.EVENTS) for c in chunks])
            change_parts(chunk.kind, chunk.parts, dice)
    return sealed(chunks)


def _with_other_header(chunk, dice):
    if dice.random() < 0.3:
        return chunk._replace(kind=dice.choice(list(ChunkKind)))
    return chunk._replace(time=dice.choice(mutations.NUMBERS + mutations.LARGE_NUMBERS))


def change_parts(kind, parts, dice):
    at = dice.randrange(len(parts) or 1)
    if dice.random() < 0.03 or not parts:
        parts[:] = mutations.changed_row(parts, dice, lambda part, dice: b"")
    elif kind == ChunkKind.EVENTS and dice.random() < 0.9:
        parts[:] = _with_other_events(parts, dice)
    elif parts[at].startswith((b"{", b"[", b'"')) and dice.random() < 0.97:
        parts[at] = mutations.changed_json(parts[at], dice)
    else:
        parts[at] = mutations.changed_bytes(parts[at], dice)


def _with_other_events(parts, dice):
    try:
        words = decode_events([memoryview(part + bytes(8))[:-8] for part in parts], Buffers())
    except Exception:  # It is for `check` to judge that.
        return parts
    encoder = EventEncoder(has_accesses=len(parts) > 1)
    encoder.add(np.frombuffer(mutations.changed_events(words.tobytes(), dice), np.uint32))
    Path("events").write_bytes(sealed([]))
    with Path("events").open("ab") as file:
        ChunkWriter(file, is_new=False).write(ChunkKind.EVENTS, encoder.finish())
    return opened("events")[0].parts
