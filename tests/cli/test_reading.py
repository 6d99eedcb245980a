"""info, report, export and view."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import EMUTRACE
from tests.support.perfetto import loaded

FIB_SLICES = "select count(*) as n from slice where name = 'fib'"


def test_info(invoke, fib):
    info = json.loads(invoke("info", "--json", fib)[1])
    expected = {"format_version": 2, "mode": "user", "arch": "aarch64", "complete": True}
    expected |= {"exit_status": 0, "signal": None, "guessed_frames": 0}
    assert {key: info[key] for key in expected} == expected
    (process,) = info["processes"]
    thread = {"tid": process["pid"], "name": "fib", "instructions": info["instructions"]}
    assert process["threads"] == [thread] and process["command"][0].endswith("/fib")
    text = invoke("info", fib)[1]
    assert info["fingerprint"] in text and f"{info['instructions']:,} in 1 process" in text


def test_flat_report(invoke, fib):
    report = json.loads(invoke("report", "--json", fib)[1])
    costs = [each["self"] for each in report["functions"]]
    assert costs == sorted(costs, reverse=True) and sum(costs) == report["instructions"]
    (entry,) = (each for each in report["functions"] if each["name"] == "fib")
    own = entry["self"]
    counts = {"calls": 1973, "self": own, "total": own}
    assert entry == {"name": "fib", "module": "fib", "space": "user", "aliases": [], **counts}
    head, row, rest = invoke("report", "-n", "1", "--sort", "total", fib)[1].splitlines()
    assert head.split() == ["self", "%", "total", "%", "calls", "function"]
    assert "100.0%" in row and row.endswith("_start  (fib)") and "-n 0 shows all" in rest


def test_tree(invoke, fib):
    (node,) = json.loads(invoke("report", "--tree", "--json", fib)[1])["tree"]
    assert node["name"] == "_start"
    for name in ("__libc_start_main", "__libc_start_call_main", "main", "fib"):
        totals = [child["total"] for child in node["children"]]
        assert totals == sorted(totals, reverse=True)
        (node,) = (child for child in node["children"] if child["name"] == name)
    assert (node["calls"], node["children"]) == (1973, [])
    assert len(invoke("report", "--tree", "--depth", "2", fib)[1].splitlines()) == 3


def test_callers(invoke, fib):
    callers = json.loads(invoke("report", "--callers", "fib", "--json", fib)[1])["callers"]
    assert {each["name"]: each["calls"] for each in callers} == {"main": 1, "fib": 1972}
    assert "1,972  fib  (fib)" in invoke("report", "--callers", "fib", fib)[1]


def test_export(invoke, fib):
    assert invoke("export", fib)[2].startswith(f"emutrace: wrote {fib.with_suffix('.pftrace')}")
    assert invoke("export", fib, "--clock", "wall", "-f", "perfetto", "-o", "wall")[0] == 0
    for path in (fib.with_suffix(".pftrace"), "wall"):
        with loaded(path) as query:
            assert query(FIB_SLICES) == [{"n": 1973}]


def test_export_of_a_window_or_within_a_budget(invoke, fib):
    invoke("export", fib, "--from", "20k", "--to", "21,000", "-o", "window")
    with loaded("window") as query:
        extent = query("select min(ts) as first, max(ts + dur) as last from slice")
    assert extent == [{"first": 20000, "last": 21000}]
    assert "left out" in invoke("export", fib, "--max-slices", "100", "-o", "few")[2]
    with loaded("few") as query:
        assert 0 < query("select count(*) as n from slice")[0]["n"] <= 100


@pytest.mark.parametrize("given", ["recording", "trace"])
def test_view_serves_the_trace_once(invoke, fib, given, viewer_port):
    invoke("export", fib, "--to", "20k", "-o", "part.pftrace")
    arguments = [fib, "--to", "20k"] if given == "recording" else ["part.pftrace"]
    command = [*EMUTRACE, "view", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        page, _, address = process.stdout.readline().strip().partition("/#!/?url=")
        address = urlsplit(address)
        assert (page, address.netloc) == ("https://ui.perfetto.dev", "127.0.0.1:9001")

        def get(path):
            connection = HTTPConnection(address.netloc)
            connection.request("GET", path)
            return connection.getresponse()

        assert get("/part.pftrace").status == 404
        response = get(address.path)
        assert response.headers["Access-Control-Allow-Origin"] == page
        assert response.read() == Path("part.pftrace").read_bytes()
        assert process.wait(60) == 0


def test_progress_shows_on_a_terminal_only(fib):
    impatient = "import emutrace.cli.reading as o; o.QUIET_SECONDS = 0; from emutrace import cli"
    command = [sys.executable, "-c", f"{impatient}; cli.main()", "report", fib]
    piped = subprocess.run(command, capture_output=True)
    assert piped.stderr == b"" and b"\033" not in piped.stdout
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as run:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):
            while text := terminal.read(4096):
                shown += text
        assert run.stdout.read() == piped.stdout
    assert b"Reading" in shown


def test_a_closed_pipe_is_no_error(fib):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*EMUTRACE, "report", fib], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
