"""Every command that reads a recording, given something else."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from emutrace.format.chunks import FORMAT_VERSION, MAGIC, SIGNATURE, ChunkKind, ChunkReader
from tests.support import EMUTRACE

READERS = ("info", "report", "report --tree", "stack", "syscalls -k", "export -o out.pftrace")


def check_refusal(invoke, arguments, words):
    Path("out.pftrace").write_text("earlier")
    before = set(Path().iterdir())
    status, _, errors = invoke(*arguments.split())
    assert (status, errors.count("\n")) == (2, 1)
    assert errors.startswith("emutrace: ") and words in errors
    assert (set(Path().iterdir()), Path("out.pftrace").read_text()) == (before, "earlier")


@pytest.mark.parametrize("command", [*READERS, "view --no-browser"])
def test_no_recording(invoke, fib, command, viewer_port):
    Path("empty").touch()
    Path("text").write_text("some text that is longer than the signature\n")
    Path("folder").mkdir()
    os.mkfifo("pipe")
    later = SIGNATURE.pack(MAGIC, FORMAT_VERSION + 1) + fib.read_bytes()[SIGNATURE.size :]
    Path("later").write_bytes(later)
    for name, words in {
        "missing": "No such file",
        "empty": "not an emutrace recording",
        "text": "not an emutrace recording",
        "folder": "Is a directory",
        "pipe": "is a pipe",
        "later": "upgrade emutrace",
    }.items():
        check_refusal(invoke, f"{command} {name}", words)


@pytest.mark.parametrize("given", ["run.1", "run.1.pftrace"])
def test_the_recording_that_was_meant_is_named(invoke, fib, given):
    Path("run.1.emutrace").symlink_to(fib)
    Path("run.1.pftrace").touch()
    check_refusal(invoke, f"info {given}", "did you mean run.1.emutrace?")


@pytest.mark.parametrize("command", READERS)
def test_cut_off_anywhere(invoke, fib, command):
    whole, (head, *chunks) = fib.read_bytes(), ChunkReader(fib).chunks
    for size in (5, SIGNATURE.size, head.offset + head.size - 1):
        Path("cut").write_bytes(whole[:size])
        check_refusal(invoke, f"{command} cut", "cut off" if size > 5 else "not an emutrace")
    for chunk in chunks:
        for size in (chunk.offset - 24, chunk.offset - 1, chunk.offset + chunk.size - 1):
            Path("cut").write_bytes(whole[:size])
            status, _, errors = invoke(*command.split(), "cut")
            assert status == 0 and "cut is cut off" in errors


def test_cut_off_before_the_summary_has_every_event(invoke, fib):
    Path("cut").write_bytes(fib.read_bytes()[:-1])
    whole, cut = (json.loads(invoke("info", "--json", each)[1]) for each in (fib, "cut"))
    assert (cut["complete"], cut["exit_status"]) == (False, None)
    assert all(cut[key] == whole[key] for key in ("instructions", "fingerprint", "processes"))


@pytest.mark.parametrize("command", READERS)
def test_damage_is_reported_or_harmless(invoke, fib, command):
    Path("damaged").write_bytes(fib.read_bytes())
    intact = invoke(*command.split(), "damaged")
    for chunk in ChunkReader(fib).chunks:
        content = bytearray(fib.read_bytes())
        content[chunk.offset + chunk.size // 2] ^= 1
        Path("damaged").write_bytes(content)
        is_needed = chunk.kind == ChunkKind.EVENTS and command not in ("info", "stack")
        if is_needed or invoke(*command.split(), "damaged") != intact:
            check_refusal(invoke, f"{command} damaged", "is damaged at byte")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("export --from 5 --to 5", "is empty"),
        ("export --from 9G", "covers the times 0 to"),
        ("export --to ten", "not a count"),
        ("export --max-slices -1", "not a count"),
        ("export -f pdf", "unknown format"),
        ("export -o fib.emutrace", "a name for a recording"),
        ("export -o missing/out.pftrace", "cannot write"),
        ("export --clock sundial", "sundial"),
        ("syscalls --from 2k --to 1k", "is empty"),
        ("syscalls -e opnat", "did you mean openat"),
        ("syscalls --pid 1", "no process 1 ran"),
        ("report --kernel", "holds no kernel's code"),
        ("reprot", "Did you mean 'report'?"),
        ("report --callers fob", "did you mean fib"),
        ("report --tree --callers fib", "not both"),
        ("report -n 1e99", "not a count"),
        ("report --tree --min-percent nan", "percent"),
        ("stack --symbols missing", "no such file"),
        ("stack --symbols /bin/true", "no build id"),
    ],
)
def test_bad_options(invoke, fib, arguments, words):
    check_refusal(invoke, f"{arguments} {fib}", words)


def test_an_error_that_nobody_reads_is_still_no_finding():
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([*EMUTRACE, "diff", "a", "b"], stderr=full).returncode == 2
