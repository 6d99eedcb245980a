"""No run costs another its files, and a recording and its export belong together."""

import fcntl
import json
import os
import select
import signal
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import emutrace
from tests.support import EMUTRACE, cli
from tests.support.faults import eventually, files, privately, started

PAIR = ["trace.emutrace", "trace.pftrace"]


def status_in(name):
    return emutrace.open(name).outcome.exit_status


def exits(status, **options):
    return emutrace.run(["sh", "-c", f"exit {status}"], **options)


def test_runs_at_once_each_get_a_name():
    with ExitStack() as stack:
        runs = []
        for status in (3, 4, 5):
            script = f"echo ready; read line; exit {status}"
            runs.append(stack.enter_context(started("run", "-q", "sh", "-c", script)))
            assert runs[-1].stdout.readline() == "ready\n"
        said = [each.communicate("\n")[1] for each in reversed(runs)]
    assert [each.returncode for each in runs] == [3, 4, 5]
    assert "this one writes trace-3.*" in said[0] and said[2] == ""
    names = ("trace", "trace-2", "trace-3")
    assert [status_in(f"{name}.emutrace") for name in names] == [3, 4, 5]
    assert len(files()) == 6


def test_the_previous_run_is_kept_with_its_export():
    exits(1)
    export = Path("trace.pftrace").read_bytes()
    done = cli("run", "--no-export", "sh", "-c", "exit 2")
    assert "kept the recording before it as trace.emutrace.old" in done.stderr
    assert files() == ["trace.emutrace", "trace.emutrace.old", "trace.pftrace.old"]
    assert (status_in("trace.emutrace.old"), Path("trace.pftrace.old").read_bytes()) == (1, export)
    exits(3)
    assert files() == ["trace.emutrace", "trace.emutrace.old", "trace.pftrace"]
    assert (status_in("trace.emutrace.old"), status_in("trace.emutrace")) == (2, 3)


def test_runs_that_record_nothing_push_out_nothing():
    exits(1)
    exits(2, start_at="no_such_function"), exits(3, paused=True)
    assert cli("run", "./no-such-program").returncode == 127
    assert (status_in("trace.emutrace.old"), status_in("trace.emutrace")) == (1, 3)


def test_a_full_disk_leaves_the_recording_in_its_place():
    script = """mkdir disk; mount -t tmpfs -o size=1m none disk; cd disk
        "$@" sh -c 'exit 1' || cp trace.emutrace ../first; cat /dev/zero >all || truncate -s -8k all
        "$@" ls / >/dev/null || echo $?; cmp trace.emutrace ../first; ls"""
    assert privately(script, "run", "-q").stdout.split() == ["125", "all", *PAIR]


@pytest.mark.parametrize(
    "deed", ["rm -r out", "mv out moved", "rm -r out; mkdir out", "rm out/*", "cd out; rm -r $PWD"]
)
@pytest.mark.parametrize("options", [(), ("--last", "1k")])
def test_a_recording_outlives_its_folder(deed, options):
    Path("out").mkdir()
    script = f"until [ -e out/trace.emutrace ]; do sleep 0.3; done; {deed}; exit 3"
    assert cli("run", "-q", *options, "-o", "out/", "sh", "-c", script).returncode == 3
    assert files("out") == PAIR and status_in("out/trace.emutrace") == 3


def test_a_recording_outlives_the_working_folder():
    Path("out").mkdir()
    done = cli("run", "sh", "-c", "rm -r $PWD; sleep 1.5; exit 3", cwd="out")
    assert done.returncode == 3 and f"wrote {Path('out/trace.pftrace').absolute()}" in done.stderr
    assert status_in("out/trace.emutrace") == 3


def test_a_folder_that_cannot_be_made_again(tmp_path):
    Path("out").mkdir()
    script, environment = "rm -r out; : >out; exit 3", {**os.environ, "TMPDIR": str(tmp_path)}
    done = cli("run", "-q", "-o", "out/", "sh", "-c", script, env=environment)
    (kept,) = tmp_path.glob("emutrace-*/trace.emutrace")
    assert (done.returncode, status_in(kept)) == (3, 3) and str(kept) in done.stderr


def test_a_late_export_does_not_join_the_next_recording():
    first = exits(1)
    exits(2)
    with pytest.raises(emutrace.EmutraceError, match="now another run's"):
        first.export("trace.pftrace")


def test_what_holds_a_guests_data_is_private():
    assert cli("run", "-q", "true", umask=0).returncode == 0
    assert cli("export", "trace.emutrace", "-o", "trace.json", umask=0).returncode == 0
    assert cli("check", "--update", "--baseline", "cost", "true", umask=0o22).returncode == 0
    modes = {name: stat.S_IMODE(Path(name).stat().st_mode) for name in files()}
    assert modes == {**dict.fromkeys((*PAIR, "trace.json"), 0o600), "cost": 0o644}


@pytest.mark.parametrize("text", ['{"name": "app"}', '{"instructions": "stir"}', "{ // settings"])
def test_update_replaces_only_a_baseline(text):
    Path("other.json").write_text(text)
    with pytest.raises(emutrace.EmutraceError, match="is no baseline"):
        emutrace.check("true", "other.json", update=True)
    assert Path("other.json").read_text() == text


def test_markdown_adds_to_a_step_summary_and_replaces_its_own_report(monkeypatch):
    def check(name):
        cli(
            "check",
            "--baseline",
            "cost.json",
            "--runs",
            "1",
            "--update",
            "--markdown",
            name,
            "true",
        )
        return Path(name).read_text()

    report = check("own.md")
    assert check("own.md") == report and json.loads(Path("cost.json").read_text())
    Path("notes.md").write_text("## Tests")
    assert check("notes.md") == f"## Tests\n\n{report}"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "own.md")
    assert check("own.md") == f"{report}\n\n{report}"


def test_an_export_to_redirected_stdout_is_added_to_it():
    exits(0)
    Path("log").write_text("before\n")
    with Path("log").open("a") as log:
        command = (*EMUTRACE, "export", "trace.emutrace", "-f", "folded", "-o", "/dev/stdout")
        subprocess.run(command, stdout=log, check=True)
    assert Path("log").read_text().startswith("before\n") and "main" in Path("log").read_text()


@pytest.mark.parametrize(
    "question", ["report --json", "report", "syscalls", "export -f folded -o -"]
)
def test_a_closed_stdout_is_an_error(question):
    exits(0)
    done = cli(*question.split(), "trace.emutrace", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "emutrace: stdout is closed: send it to a file or a pipe",
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_export(number):
    os.mkfifo("trace.pftrace")
    never_read = os.open("trace.pftrace", os.O_RDWR)
    fcntl.fcntl(never_read, fcntl.F_SETPIPE_SZ, 4096)
    with started("run", "-q", "sh", "-c", "true") as process:
        assert eventually(lambda: emutrace.open("trace.emutrace").complete)
        assert eventually(lambda: select.select([never_read], [], [], 0)[0])
        process.send_signal(number)
        assert process.wait() == 130
    os.close(never_read)


@pytest.mark.parametrize("command", ["export b.emutrace", "diff b.emutrace b.emutrace"])
def test_a_trace_stays_with_its_recording(command):
    for name in "ab":
        emutrace.run("true", output=name)
    before = Path("a.pftrace").read_bytes()
    assert "goes with a.emutrace" in cli(*command.split(), "-o", "a.pftrace").stderr
    assert Path("a.pftrace").read_bytes() == before
