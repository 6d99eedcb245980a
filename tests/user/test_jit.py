"""A JIT's code has the name that was meant for it, whenever that was written."""

import shutil
from pathlib import Path

import pytest

import emutrace
from emutrace.base.errors import EmutraceError
from emutrace.capture import recorder
from tests.support import MAIN_ARCHES, MORE_ARCHES, perfetto

WHOLE = ("early", "same", "late", "buffered", "deleted", "rewritten", "replaced", "forked")
WHOLE += ("same-buffered", "dump", "same-dump")


@pytest.fixture
def run_jit(build, capfd):
    def run(*styles, guest="x86_64", **options):
        recording = emutrace.run([build("origins/jit.c", guest, "-O1"), *styles], **options)
        for path in map(Path, capfd.readouterr().out.split()):
            path.unlink(missing_ok=True)
        assert recording.outcome.exit_status == 0
        return recording

    return run


def jit_calls(functions):
    named = (f for f in functions if f.module == "[anonymous]" and "+0x" not in f.name)
    return sorted((each.name, each.calls) for each in named)


def expected(*styles):
    return [(f"{style}_{number}", number) for style in styles for number in (1, 2, 3)]


@pytest.mark.parametrize("guest", (*MAIN_ARCHES, *MORE_ARCHES))
def test_each_style_of_naming(run_jit, guest):
    recording = run_jit(*WHOLE, "at-exit", "earlier", guest=guest, export=False)
    only_the_last = [("at-exit_3", 3), ("stale_3", 3)]
    assert jit_calls(recording.profile()) == sorted(expected(*WHOLE) + only_the_last)


@pytest.mark.replayed
def test_a_function_is_one_row_in_all_processes(run_jit):
    recording = run_jit("late", "late", export=False)
    assert jit_calls(recording.profile()) == [("late_1", 2), ("late_2", 4), ("late_3", 6)]


@pytest.fixture
def crash(build, monkeypatch):
    """Record a crash under generated code, with checkpoints in the middle of its call."""
    monkeypatch.setattr(recorder, "CHUNK_WORDS", 1 << 16)

    def run(path, **options):
        recording = emutrace.run([build("origins/late.c", "x86_64", "-O1"), path], **options)
        own = Path(f"/tmp/perf-{recording.stacks()[0].pid}.map")
        if own.exists():
            shutil.move(own, ".")
        return recording

    return run


def assert_named_everywhere(recording):
    (marked,) = recording.syscalls("getppid", stacks=True)
    assert recording.reader.seek(marked.time).checkpoint
    for frames in (marked.frames, *(recording.stacks(at)[0].frames for at in (marked.time, None))):
        assert "main compiled work" in " ".join(each.function for each in frames)
    (row,) = (each for each in recording.profile() if each.module == "[anonymous]")
    assert (row.name, row.total > 500_000) == ("compiled", True)


@pytest.mark.parametrize("window", [{}, {"last": 600_000}])
def test_late_names_reach_every_view(crash, window):
    recording = crash("/tmp/perf-%d.map", export=True, **window)
    assert_named_everywhere(recording)
    assert recording.overview.hottest == tuple(recording.profile()[:5])
    with perfetto.loaded("trace.pftrace") as query:
        assert len(query("select id from slice where name = 'compiled'")) == 1


def test_a_map_given_afterwards(crash):
    pid = crash("perf-%d.map", export=False).stacks()[0].pid
    for name in ("saved.txt", "perf-1.map"):
        shutil.copy(f"perf-{pid}.map", name)
    for symbols in (f"perf-{pid}.map", ".", "saved.txt"):
        assert_named_everywhere(emutrace.Recording("trace.emutrace", symbols))
    Path("other.txt").write_text("1000 10 elsewhere\n")
    for symbols, cause in (("perf-1.map", "of process 1,"), ("other.txt", "names no generated")):
        with pytest.raises(EmutraceError, match=cause):
            emutrace.Recording("trace.emutrace", symbols)
