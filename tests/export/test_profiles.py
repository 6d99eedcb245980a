"""The formats that have no time axis, as their tools read them."""

import html
import re
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

import emutrace
from emutrace.analysis.lines.instruction_counts import instruction_counts
from emutrace.engine.engine import Window
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader
from tests.support import PROGRAMS, cli, viewers
from tests.support.events import Machine
from tests.support.viewers import output_of

SOURCE = PROGRAMS / "export/counted.c"
SVG = "{http://www.w3.org/2000/svg}"
ZOOM_AND_SEARCH = """<script>
    const frames = [...document.querySelectorAll(".frame")];
    frames.find((f) => f.lastChild.textContent == "branch").dispatchEvent(new Event("click"));
    window.prompt = () => "leaf";
    document.querySelector(".search").dispatchEvent(new Event("click"));
</script></svg>"""


def cost(recording, name):
    (found,) = (each for each in recording.profile() if each.name == name)
    return found


def folded(recording, **choices):
    recording.export("t.folded", **choices)
    lines = (each.rpartition(" ") for each in Path("t.folded").read_text().splitlines())
    return Counter({stack: int(count) for stack, _, count in lines})


def pprof_top(path, *options):
    table = output_of("go", "tool", "pprof", "-top", "-nodefraction=0", *options, path)
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+% +(.*)$", table, re.M)
    return {name: (int(own), int(total)) for own, total, name in rows}


def annotated(path, *options):
    table = output_of("callgrind_annotate", "--threshold=100", "--show-percs=no", *options, path)
    return [
        (int(n.replace(",", "")), text) for n, text in re.findall(r"^ *([\d,]+) +(.*)", table, re.M)
    ]


def test_folded_stacks_hold_every_instruction(counted, harmful_name):
    stacks = folded(counted)
    assert stacks.total() == counted.overview.instructions
    (leaf,) = (each for each in stacks if each.endswith(";main;branch;leaf"))
    assert leaf.startswith("counted;_start;") and stacks[leaf] == cost(counted, "leaf").self
    assert any(each.endswith(f";main;{harmful_name.replace(';', ':')}") for each in stacks)


def test_a_machines_windows_add_up_though_tasks_wait(announced_in_vm):
    known, reader = announced_in_vm.overview, RecordingReader(announced_in_vm.path)
    whole, parts = folded(announced_in_vm), Counter()
    assert whole.total() == known.instructions
    assert any(re.search(r"^announce;.*;serve;.*;do_faccessat_\[k\]$", each) for each in whole)
    step = known.end // 7 + 1
    for start in range(0, known.end, step):
        part = folded(announced_in_vm, start=start, end=start + step)
        assert (
            part.total()
            == instruction_counts(Playback(reader, Window(start, start + step))).counts.sum()
        )
        parts += part
    assert parts == whole


def test_a_limit_merges_small_stacks_and_keeps_the_sum(counted):
    exported = counted.export("t.folded", max_slices=30)
    stacks = folded(counted, max_slices=30)
    assert stacks.total() == counted.overview.instructions and 20 < len(stacks) <= 60
    assert "(small calls)" in exported.notes[0]
    assert any(each.endswith(";(small calls)") for each in stacks)


def test_very_deep_stacks_are_merged():
    machine = Machine().thread(1, "main")
    for _ in range(400):
        machine.call("ping").call("pong")
    recording = emutrace.open(machine.work(5).write(Path("deep.emutrace")))
    stacks = folded(recording)
    assert stacks.total() == recording.overview.instructions
    assert max(stacks, key=len).split(";")[500:] == ["ping", "(deeper frames)"]


def test_pprof_agrees_with_the_profile(counted, announced_in_vm):
    for recording, name in ((counted, "branch"), (announced_in_vm, "do_faccessat")):
        recording.export("t.pprof")
        expected = cost(recording, name)
        assert pprof_top("t.pprof")[name] == (expected.self, expected.total)
        assert pprof_top("t.pprof", "-sample_index=calls")[name][0] == expected.calls


def test_a_harmful_name_stays_a_name_in_pprof(counted, harmful_name):
    counted.export("t.pprof")
    (expected,) = (each for each in counted.profile() if each.name.startswith("</text>"))
    assert pprof_top("t.pprof")[harmful_name] == (expected.self, expected.total)


def test_a_folded_name_cannot_pass_for_a_count():
    machine = Machine().thread(1, "main").call("step 12").work(5)
    stacks = folded(emutrace.open(machine.write(Path("toy.emutrace"))))
    assert max(stacks, key=len).endswith(";main;step_12")


def test_callgrind_annotate_gives_functions_lines_and_calls(counted, harmful_name):
    counted.export("callgrind.out.1")
    own, inclusive = annotated("callgrind.out.1"), annotated("callgrind.out.1", "--inclusive=yes")
    assert (counted.overview.instructions, "PROGRAM TOTALS") in own
    for name in ("leaf", "branch"):
        title = f"{SOURCE}:{name} [{counted.path.parent / 'counted'}]"
        assert (cost(counted, name).self, title) in own
        assert (cost(counted, name).total, title) in inclusive
    assert any(f":{harmful_name} [" in text for _, text in own)
    (at,) = (n for n, (_, text) in enumerate(own) if text.startswith("leaf(n);"))
    assert own[at + 1] == (cost(counted, "leaf").total, f"=> {SOURCE}:leaf (20x)")


def test_callgrind_numbers_namesakes_apart(announced):
    announced.export("t.callgrind")
    numbers = re.findall(r"^fn=\((\d+)\)", Path("t.callgrind").read_text(), re.M)
    names = Counter(each.name for each in announced.profile())
    assert names.most_common(1)[0][1] > 1 and len(set(numbers)) == len(numbers) >= names.total()


def test_callgrind_annotate_reads_a_machines_window(announced_in_vm):
    span = next(each for each in announced_in_vm.events() if each.name == "ours")
    announced_in_vm.export("t.callgrind", start=span.time, end=span.end)
    rows = annotated("t.callgrind", "--auto=no")
    assert rows[0] == (span.end - span.time, "PROGRAM TOTALS")
    assert sum(count for count, _ in rows[1:]) == rows[0][0]
    assert any(":do_faccessat [" in text for _, text in rows)


def test_lcov_counts_lines_and_genhtml_takes_them(counted, harmful_name):
    assert counted.export("t.info").notes == ()
    record = Path("t.info").read_text()
    found = {int(line): int(count) for line, count in re.findall(r"^DA:(\d+),(\d+)", record, re.M)}
    comments = (re.search(r"/\* (\d+) \*/", line) for line in SOURCE.read_text().splitlines())
    expected = {number: int(each[1]) for number, each in enumerate(comments, 1) if each}
    assert len(expected) == 11 and expected.items() <= found.items()
    assert {"FNDA:20,leaf", "FNDA:0,never", f"SF:{SOURCE}"} <= set(record.splitlines())
    no_ends = ("--rc", "derive_function_end_line=0")  # LCOV 2 would warn that it derives them.
    assert "(4 of 5 functions)" in output_of("genhtml", *no_ends, "t.info", "-o", "pages")
    (page,) = Path("pages").rglob("counted.c.func.html")
    assert "<script" not in page.read_text()
    assert harmful_name.replace(",", ";") in html.unescape(page.read_text())


def test_lcov_says_when_it_cannot_know_the_lines_that_never_ran(build):
    program = shutil.copy(build("export/counted.c", "aarch64"), "gone")
    emutrace.run("./gone", export=False)
    Path(program).rename("kept")
    assert "give --symbols" in cli("export", "trace.emutrace", "-f", "lcov").stderr
    assert "never" not in Path("trace.lcov").read_text()
    cli("export", "trace.emutrace", "-f", "lcov", "--symbols", "kept", check=True)
    assert "FNDA:0,never" in Path("trace.lcov").read_text()


def test_the_flame_graph_zooms_and_searches_in_chromium(counted, harmful_name):
    counted.export("t.svg")
    drawn = Path("t.svg").read_text()
    Path("probed.svg").write_text(drawn.removesuffix("</svg>\n") + ZOOM_AND_SEARCH)
    graph = ElementTree.fromstring(viewers.rendered("probed.svg"))
    frames = {each.findtext(f"{SVG}text"): each.attrib for each in graph.iterfind(f"{SVG}svg")}
    leaf, branch = cost(counted, "leaf"), cost(counted, "branch")
    assert len(list(graph.iter(f"{SVG}script"))) == 2
    assert float(frames["leaf"]["width"][:-1]) == pytest.approx(
        100 * leaf.total / branch.total, 1e-3
    )
    assert "found" in frames["leaf"]["class"] and "outside" not in frames["leaf"]["class"]
    assert "above" in frames["main"]["class"] and "outside" in frames[harmful_name]["class"]
    share = f"leaf: {leaf.total / counted.overview.instructions:.1%} of all"
    assert graph.findtext(f"{SVG}text[@class='status']") == share


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("-f", "perf"), "unknown format 'perf': choose one of perfetto, chrome"),
        (("-o", "t.png"), "no format ends in .png: name one with --format"),
        (("-f", "fxt", "-o", "t.bundle"), "is a name for a recording or a bundle"),
        (("-f", "fxt", "-o", "t.emutrace.old"), "is a name for a recording or a bundle"),
        (("-o", "t.svg", "--clock", "wall"), "flamegraph counts instructions"),
        (("-o", "t.pprof", "--from", "9G"), "choose --from and --to within them"),
        (("-o", "missing/t.fxt"), "cannot write missing/t.fxt"),
        (("-f", "lcov"), "has no source lines: build the program with -g"),
    ],
)
def test_a_bad_export_gets_one_line_and_no_file(build, options, said):
    emutrace.run(build("fib.c", "aarch64", "-s"), export=False)
    done = cli("export", "trace.emutrace", *options)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and said in done.stderr
    assert [each.name for each in Path().iterdir()] == ["trace.emutrace"]
