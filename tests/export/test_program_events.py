"""A program's own spans, marks and counters, and its starts and stops."""

import json
import subprocess
from pathlib import Path

import pytest

import emutrace
from emutrace.analysis.lines.instruction_counts import instruction_counts
from emutrace.analysis.program_events import parse_message
from emutrace.engine.playback import Playback
from tests.support import CHECKOUT, MAIN_ARCHES, MORE_ARCHES, PROGRAMS, calls, cli, perfetto
from tests.support.machines import kernel_image, paths_to


def told(*messages):
    """Have a shell send them."""
    script = "; ".join(f"[ -e '/.emutrace/{each}' ]" for each in messages)
    return emutrace.run(["sh", "-c", script])


def announcements(recording):
    return [(each.kind, each.name, each.args) for each in recording.events()]


def requests(name):
    for n in range(3):
        yield "counter", "queue", {"value": 10 * n - 5}
        yield "span", "inner", {}
        yield "span", name, {"id": n, "path": "/a&b", "share": 0.25, "status": "ok"}


EXPECTED = [*requests("theirs"), *requests("ours"), ("mark", '<b>50%?\n"', {"n": 1})]


# QEMU 7.2 itself is unreliable on threaded i386 programs.
@pytest.mark.parametrize("guest", sorted({*MAIN_ARCHES, *MORE_ARCHES} - {"i386"}))
def test_the_header_announces_every_kind(announcer, guest):
    recording = emutrace.run(announcer(guest), export=False)
    assert (recording.outcome.exit_status, announcements(recording)) == (0, EXPECTED)


def test_a_machine_hears_the_same(announced_in_vm):
    assert (announced_in_vm.outcome.exit_status, announcements(announced_in_vm)) == (0, EXPECTED)


@pytest.mark.parametrize(
    "compiler", [("gcc", "-std=c99"), ("clang++", "-xc++", "-DEMUTRACE_DISABLE")]
)
def test_the_printed_header_is_clean_and_harmless_without_emutrace(compiler):
    Path("emutrace.h").write_text(cli("header").stdout)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-Wno-unknown-attributes", "-O2", "-I."]
    subprocess.run([*compiler, *strict, PROGRAMS / "events/announce.c", "-pthread"], check=True)
    traced = subprocess.run(["strace", "-f", "./a.out"], capture_output=True, text=True)
    assert traced.returncode == 0
    assert traced.stderr.count('"/.emutrace/') == (0 if "-DEMUTRACE_DISABLE" in compiler else 31)


def test_spans_that_do_not_pair_up_still_nest():
    recording = told("end/early", "begin/a", "begin/b", "end/a", "counter/c?value=x", "no", "begin")
    expected = [("early", "begin"), ("b", "end"), ("a", None), ("c", None), ("(unnamed)", "end")]
    assert [(each.name, each.missing) for each in recording.events()] == expected
    with perfetto.loaded("trace.pftrace") as query:
        found = query("select name, depth from slice where category = 'program' order by ts")
    depths = {"early": 0, "a": 0, "b": 1, "c": 0, "(unnamed)": 0}
    assert [tuple(row.values()) for row in found] == list(depths.items())


def test_a_window_cuts_the_spans_at_its_edges(announced):
    first, second, _ = (each for each in announced.events() if each.name == "ours")
    start, end = first.end - 5, second.time + 5
    cut = [(each.time, each.end, each.missing) for each in announced.events(start=start, end=end)]
    assert cut == [(start, first.end, "begin"), (second.time, end, "end")]
    announced.export("part.pftrace", start=start, end=end)
    with perfetto.loaded("part.pftrace") as query:
        found = query("select ts, dur from slice where category = 'program' order by ts")
    assert found == [{"ts": start, "dur": 5}, {"ts": second.time, "dur": 5}]


def test_only_plain_numbers_are_numbers():
    message = parse_message(
        b"/.emutrace/mark/a/%ff?i=-3&f=1e+06&z=007&n=nan&big=" + b"9" * 19 + b"&k"
    )
    args = {"i": -3, "f": 1e6, "z": "007", "n": "nan", "big": "9" * 19, "k": ""}
    assert message == ("mark", r"a/\xff", args)


def test_the_command_lists_them_as_text(announced):
    lines = cli("events", announced.path).stdout.splitlines()
    assert len(lines) == len(EXPECTED) and lines[-1].endswith(r'mark    <b>50%?\n" n=1')
    last = json.loads(cli("events", announced.path, "--json").stdout.splitlines()[-1])
    assert (last["kind"], last["name"], last["args"]) == EXPECTED[-1]


@pytest.mark.parametrize("options", [{}, {"paused": True}, {"paused": True, "mem": True}])
def test_only_what_lies_between_start_and_stop_is_kept_with_whole_stacks(announcer, options):
    recording = emutrace.run([announcer("aarch64"), "crash"], **options)
    counts, known = calls(recording), recording.overview
    assert (counts["wanted"], "unwanted" in counts, known.guessed_frames) == (3, False, 0)
    assert counts["main"] == (0 if options else 1)
    assert [path[-2:] for path in paths_to(recording, "wanted")] == [("main", "in_phases")]
    assert instruction_counts(Playback(recording.reader)).counts.sum() == known.instructions
    assert "abort" in [frame.function for frame in recording.stacks()[0].frames]
    with perfetto.loaded("trace.pftrace") as query:
        (found,) = query("""select count(*) n from slice where name = 'round'""")
        (whole,) = query("select sum(dur) n from slice where depth = 0")
    assert (found["n"], whole["n"]) == (3, known.instructions)


def test_a_machine_starts_and_stops_for_its_program(announcer):
    done = cli("vm", "--kernel", kernel_image("aarch64"), "--paused", announcer("aarch64"), "crash")
    assert "killed by SIGABRT" in done.stderr and "#0" not in done.stderr
    recording = emutrace.open("trace.emutrace")
    counts = calls(recording)
    assert (counts["wanted"], "unwanted" in counts, "main" in counts) == (3, False, False)
    assert [each.name for each in recording.events()] == ["round"] * 3


def test_a_program_that_never_starts_is_told_of():
    done = cli("run", "--paused", "true")
    assert done.returncode == 0 and "never asked to start" in done.stderr
    assert "announced nothing" in cli("events", "trace.emutrace").stderr


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_signal_handler_may_announce(build, compiler):
    flags = "-O2", "-Wall", "-Wextra", "-Werror", f"-I{CHECKOUT / 'emutrace/include'}"
    program = build("events/in_handler.c", "x86_64", *flags, compiler=compiler)
    recording = emutrace.run(program, export=False)
    assert recording.outcome.exit_status == 0
    assert [each.args for each in recording.events()] == [{}, {"number": 10, "share": 0.5}]
