import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import emutrace
from emutrace.base import c
from emutrace.format.chunks import Buffers, ChunkKind, ChunkReader
from emutrace.format.events import decode_events
from emutrace.format.holes import HoleMaker, filled
from tests.support import cli

TOKEN, PHRASE = "ghp_q7Zr4Lx9Vb2Kd8Wn5Tc1Hy6Jm3Pf0Gs", "quozzle-vixnay-jumpkin-wyvex"
PLAIN = {"PATH": os.environ["PATH"], "HOME": str(Path.home())}
QUIETLY = ("-q", "--no-export")


def all_bytes_of(path):
    file, found = ChunkReader(Path(path)), []
    for chunk in file.chunks:
        found += file.parts(chunk)
        if chunk.kind == ChunkKind.EVENTS:
            found.append(decode_events(file.unpack(chunk, Buffers()), Buffers()).tobytes())
    return b"".join(found)


def pieces_in(data, value, size=6):
    pieces = {value[at : at + size].encode() for at in range(len(value) - size + 1)}
    return [each for each in pieces if each in data or each[::-1] in data]


def replay(*options, **variables):
    ours = {name: value for name, value in os.environ.items() if name != "API_TOKEN"}
    return cli("replay", *QUIETLY, *options, "trace.emutrace", env={**ours, **variables})


@pytest.mark.parametrize(
    ("guest", "value"), [("x86_64", TOKEN), ("s390x", PHRASE), ("arm", PHRASE)]
)
def test_a_value_is_nowhere_in_the_file_and_comes_from_the_replayer(build, guest, value, capfd):
    Path("settings").write_text(value)
    program = build("process/secret.c", guest, "-static", "-O1", "-w")
    recording = emutrace.record([program, value], environment={"API_TOKEN": value}, export=False)
    assert capfd.readouterr().out == f"3 {value}\n"
    assert recording.withheld == {"API_TOKEN": len(value)}
    assert not pieces_in(all_bytes_of(recording.path), value)
    reads = cli("syscalls", "-e", "read", recording.path).stdout
    assert not pieces_in("".join(re.findall(r'"(.)", 1\)', reads)).encode(), value)
    assert reads.count('"*", 1)') > len(value) // 2

    done = replay(API_TOKEN=value)
    assert (done.returncode, done.stdout) == (0, f"3 {value}\n"), done.stderr
    assert "takes API_TOKEN from your environment" in done.stderr


def test_a_url_is_a_secret_if_it_has_a_password():
    urls = {"DATABASE": f"postgres://me:{PHRASE}@host/db", "SITE": "https://host:80/me@home"}
    recording = emutrace.record(["true"], environment={**PLAIN, **urls}, export=False)
    assert recording.withheld.keys() == {"DATABASE"}
    assert not pieces_in(all_bytes_of(recording.path), PHRASE)


def test_a_value_that_mattered_is_named_and_a_wrong_one_is_noticed():
    script = 'test "$TICKET" = "$(echo "$TICKET" | cat)" && echo "$TICKET"'
    script += '; cp /bin/true "$TICKET"; "./$TICKET"'
    variables = {**os.environ, "TICKET": PHRASE, "IDLE_TOKEN": TOKEN}
    cli("record", "-e", "TICKET", "sh", "-c", script, env=variables, check=True)
    assert not pieces_in(all_bytes_of("trace.emutrace"), PHRASE)
    assert not pieces_in(Path("trace.pftrace").read_bytes(), PHRASE)
    for variables in ({}, {"TICKET": PHRASE[::-1], "IDLE_TOKEN": TOKEN}):
        done = replay(**variables)
        assert (done.returncode, done.stdout) == (125, "")
        assert re.search("set .*TICKET.* as in the first run", done.stderr)
        assert variables or "IDLE_TOKEN" not in done.stderr.splitlines()[-1]


def test_programs_that_only_copy_a_value_replay_without_it(capfd):
    Path("Makefile").write_text("all:\n\t@sh -c 'cat public'\n")
    Path("public").write_text("https://example.com/other 1\n")
    secrets = {
        "API_TOKEN": TOKEN + "==",
        "SENTRY_DSN": f"https://{PHRASE}@example.com/1",
        "KEY_FILE": shutil.which("cat"),
        "PIN_CODE_SECRET": "1",
    }
    command = ["bash", "-c", "make; :"]
    recording = emutrace.record(command, environment={**PLAIN, **secrets}, export=False)
    data = all_bytes_of(recording.path)
    assert not pieces_in(data, TOKEN[4:])
    assert PHRASE.encode() not in data
    assert b"_SECRET=1" not in data
    assert os.path.realpath(secrets["KEY_FILE"]) in [x["path"] for x in recording.info()["modules"]]
    done = replay()
    assert (done.returncode, done.stdout) == (0, capfd.readouterr().out), done.stderr
    assert not any(name in done.stderr for name in secrets)


@given(
    st.lists(st.sampled_from([TOKEN, TOKEN[9:30], "API_TOKEN=", "x", "\0"])), st.integers(60, 99)
)
def test_holes_are_filled_again_wherever_a_file_is_cut(words, size):
    data, maker = " ".join(words).encode(), HoleMaker({"A_KEY": PHRASE, "API_TOKEN": TOKEN}, [])
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    kept = list(maker.hide_in_file(pieces, is_program=False))
    assert not pieces_in(b"".join(piece for piece, _ in kept), TOKEN, 12)
    assert [filled(*each, [None, TOKEN.encode()]) for each in kept] == pieces


def test_a_value_is_found_when_other_inputs_come_between_its_pieces():
    pieces = [f"a {PHRASE[:11]}".encode(), b"other", f"{PHRASE[11:]} b".encode(), b"a jumpkin b"]
    ops, data = np.zeros(len(pieces), c.Op.dtype), np.frombuffer(bytearray().join(pieces), np.uint8)
    ops["bytes"] = list(map(len, pieces))
    holes = HoleMaker({"PASSWORD": PHRASE}, []).hide_in_ops(ops, data)
    assert data.tobytes() == b"a " + b"*" * 11 + b"other" + b"*" * 17 + b" ba jumpkin b"
    assert filled(data.tobytes(), holes, [PHRASE.encode()]) == b"".join(pieces)
