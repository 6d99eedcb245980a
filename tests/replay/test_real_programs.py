"""Programs that others wrote replay, once their files are gone. With --replay, twenty times."""

import os
import random
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import emutrace
from tests.support import PROGRAMS
from tests.support.replays import replay

SQL = """
pragma journal_mode = wal;
create table t as with recursive n(i) as (select 1 union select i + 1 from n where i < 2000)
    select i, random() as r from n;
create index by_r on t(r);
select i, r, datetime('now') from t order by r limit 3;
"""
MAKEFILE = f"""
fib: a.o b.o ; gcc $^ -o $@ && ./$@ 10
a.o: ; gcc -c {PROGRAMS / "fib.c"} -o $@
b.o: ; echo 'int b = __LINE__;' | gcc -c -xc - -o $@
"""


@pytest.fixture
def check(request, capfdbinary):
    def record_and_replay(*command):
        recording = emutrace.record(command, export=False, timeout=240)
        shown = tuple(capfdbinary.readouterr())
        assert (recording.outcome.exit_status, recording.outcome.losses) == (0, ()), shown
        for each in set(Path().iterdir()) - {Path(recording.path.name)}:
            each.unlink()
        for _ in range(20 if request.config.getoption("replay") else 1):
            assert replay(recording.path) == shown
        assert list(Path().iterdir()) == [Path(recording.path.name)]
        return b"".join(shown)

    return record_and_replay


def test_sqlite(check):
    subprocess.run(["sqlite3", "data.db", "create table old as select 'kept' as word"], check=True)
    assert check("sqlite3", "data.db", f"{SQL} select word from old;").endswith(b"kept\n")


def test_python(check):
    assert check("/usr/bin/python3", "-S", shutil.copy(PROGRAMS / "replay/workers.py", "."))


def test_make(check):
    Path("Makefile").write_text(MAKEFILE)
    assert check("make", "-s", "-j3") == b"55\n"


def test_xz(check):
    words = bytes(random.Random(1).choices(b"abcd ", k=1 << 17))
    Path("words").write_bytes(words)
    packed = check("xz", "-0", "-T3", "--block-size=16KiB", "-c", "words")
    assert subprocess.check_output(["xz", "-d"], input=packed) == words


def test_go(check):
    variables = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", PROGRAMS / "replay/workers.go"], env=variables, check=True)
    assert len(check("./workers").split()) == 11


def ask_redis(has_ended):
    with socket.socket(socket.AF_UNIX) as server:
        while server.connect_ex("socket") and not has_ended:
            time.sleep(0.05)
        server.sendall(b"sadd s a b c d\nspop s\ntime\nbgsave\nincrby n 42\n")
        answers = b""
        while not answers.endswith(b":42\r\n") and (more := server.recv(4096)):
            answers += more
        server.sendall(b"shutdown nosave\n")
        server.recv(1)
    return answers


def test_redis_with_an_outside_client(check):
    # The name chooses what this program does. The package with that name would start a service.
    Path("redis-server").symlink_to(shutil.which("redis-check-rdb"))
    has_ended = []
    with ThreadPoolExecutor() as client:
        answers = client.submit(ask_redis, has_ended)
        try:
            log = check("./redis-server", "--port", "0", "--unixsocket", "socket")
        finally:
            has_ended.append(True)
    assert answers.result().endswith(b":42\r\n") and b"ready to exit" in log
