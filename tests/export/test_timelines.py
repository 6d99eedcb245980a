"""The other timeline formats, as their viewers read them."""

import base64
import html
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import emutrace
from emutrace.engine import playback
from tests.support import perfetto, viewers
from tests.support.events import Machine, random_run

SLICES = "select ts, dur, depth, name from slice where category is null or category != 'wake-up'"


def slices_in(path):
    with perfetto.loaded(path) as query:
        return Counter(tuple(row.values()) for row in query(SLICES))


@pytest.mark.parametrize("choices", [{"start": 3000, "end": 9000}, {"max_slices": 800}])
def test_chrome_and_fxt_hold_the_slices_that_perfettos_own_format_does(monkeypatch, choices):
    monkeypatch.setattr(playback, "BATCH_WORDS", 50)
    machine = random_run([(7919 * step * step + 31 * step) % 997 for step in range(6000)], [])
    recording = emutrace.open(machine.write(Path("toy.emutrace")))
    for name in ("t.pftrace", "t.json", "t.fxt"):
        recording.export(name, **choices)
    expected = slices_in("t.pftrace")
    assert expected.total() > 500
    assert slices_in("t.json") == slices_in("t.fxt") == expected


@pytest.mark.parametrize(
    ("name", "prefix"), [("t.pftrace", "debug."), ("t.json", "args."), ("t.fxt", "")]
)
def test_a_machines_calls_arguments_and_events_reach_the_viewer(announced_in_vm, name, prefix):
    announced_in_vm.export(name, max_slices=0)
    with perfetto.loaded(name) as query:
        spans = query(f"""select ts, dur, name, extract_arg(arg_set_id, '{prefix}id') id,
            extract_arg(arg_set_id, '{prefix}share') share from slice
            where category = 'program' and depth = 0 and dur > 0 order by ts""")
        (inner,) = query("select count(*) n from slice where name = 'inner' and depth = 1")
        marks = query("select name from slice where category = 'program' and dur = 0")
        values = query("""select value from counter join process_counter_track t
            on t.id = track_id where name glob 'queue*' order by ts""")
        kernel = query("""select distinct category, thread.name from slice
            join thread_track t on t.id = track_id join thread using (utid)
            where slice.name = 'do_faccessat'""")
        (errors,) = query(f"""select count(*) n from slice where name = 'sys_faccessat'
            and extract_arg(arg_set_id, '{prefix}error') = 'ENOENT'""")
    expected = [each for each in announced_in_vm.events() if "id" in each.args]
    assert [tuple(row.values()) for row in spans] == [
        (each.time, each.end - each.time, each.name, each.args["id"], 0.25) for each in expected
    ]
    assert (len(spans), inner["n"], marks) == (6, 6, [{"name": r'<b>50%?\n"'}])
    assert [row["value"] for row in values] == [-5, 5, 15] * 2
    assert kernel == [{"category": "kernel", "name": "announce"}]
    assert errors["n"] == sum(
        each.error == "ENOENT" for each in announced_in_vm.syscalls("faccessat")
    )


def test_speedscope_adds_up_to_the_profile(counted, harmful_name):
    counted.export("t.speedscope.json")
    encoded = base64.b64encode(Path("t.speedscope.json").read_bytes()).decode()
    Path("load.js").write_text(f'speedscope.loadFileFromBase64("t.json", "{encoded}")')
    page = viewers.npm_package(viewers.SPEEDSCOPE) / "dist/release/index.html"
    markup = viewers.rendered(page, f"#localProfilePath={Path('load.js').absolute()}&view=sandwich")
    rows = [re.findall(r">([^<>]+)<", row) for row in re.findall(r"<tr.*?</tr>", markup, re.S)]
    shown = {html.unescape(row[-1]): row[0].split()[0] for row in rows if row}
    (leaf,) = (each for each in counted.profile() if each.name == "leaf")
    assert shown["leaf"] == f"{leaf.total:,}"
    frames = json.loads(Path("t.speedscope.json").read_text())["shared"]["frames"]
    assert harmful_name in [each["name"] for each in frames]


def test_the_firefox_profiler_counts_instructions_and_shows_markers(announced):
    announced.export("t.firefox.json")
    with viewers.firefox_profiler("t.firefox.json") as ask:
        functions = ask("thread", "functions", "--search", "_dl_relocate_object")["functions"]
        markers = ask("profile", "markers", "--search", "theirs")["markers"]
    (expected,) = (each for each in announced.profile() if each.name == "_dl_relocate_object")
    (found,) = (each for each in functions if each["name"] == expected.name)
    assert (found["selfSamples"], found["totalSamples"]) == (expected.self, expected.total)
    assert found["library"] == expected.module
    assert [each["label"] for each in markers if each["name"] == "theirs"] == [
        f"id={n}, path=/a&b, share=0.25, status=ok" for n in range(3)
    ]


@pytest.mark.parametrize("name", ["t.json", "t.fxt"])
def test_a_harmful_name_stays_a_name(counted, harmful_name, name):
    counted.export(name, clock="wall")
    with perfetto.loaded(name) as query:
        assert query("select name from slice where name glob '<*'") == [{"name": harmful_name}]


def test_a_harmful_name_stays_a_name_in_the_firefox_profiler(counted, harmful_name):
    counted.export("t.firefox.json")
    with viewers.firefox_profiler("t.firefox.json") as ask:
        functions = ask("thread", "functions", "--search", "script")["functions"]
    assert harmful_name in [each["name"] for each in functions]


def test_fxt_sets_each_thread_index_once_however_many_there_are():
    machine = Machine()
    for tid in range(1, 301):
        machine.thread(tid, "main").call("ping").work(2).call("pong").work(2)
    recording = emutrace.open(machine.write(Path("toy.emutrace")))
    recording.export("t.fxt")
    words, at, indexes = np.fromfile("t.fxt", "<u8").tolist(), 0, []
    while at < len(words):
        indexes += [words[at] >> 16] * (words[at] & 15 == 3)
        at += words[at] >> 4 & 0xFFF
    assert indexes == list(range(1, 256))
    with perfetto.loaded("t.fxt") as query:
        pongs = query("""select tid from slice join thread_track t on t.id = track_id
            join thread using (utid) where slice.name = 'pong' order by tid""")
    assert [row["tid"] for row in pongs] == list(range(1, 301))


def test_every_chrome_event_is_one_that_the_format_knows(announced):
    announced.export("t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert all({"ph", "pid", "tid"} <= each.keys() for each in events)
    assert {each["name"] for each in events if each["ph"] == "M"} == {"process_name", "thread_name"}
