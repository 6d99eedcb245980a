"""A failing schedule is shrunk, and its cause names the lines of the bug."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

import emutrace
from emutrace.hunt.reports import as_markdown
from tests.support import cli
from tests.support.perfetto import loaded

SOURCE = Path(__file__).parents[1] / "programs/schedule/causes.c"
LABELS = {
    number: line.partition("// ")[2]
    for number, line in enumerate(SOURCE.read_text().splitlines(), 1)
}
ARROWS = """select name from flow join slice on slice.id = slice_in
    where category = 'cause' order by ts, flow.id"""


@pytest.fixture
def causes(build):
    return build("schedule/causes.c", "x86_64", "-O0", "-g", "-pthread", "-static")


def label(event):
    lines = [x.line for x in event.frames if x.file and x.file.endswith(SOURCE.name)]
    return LABELS[lines[-1]] if lines else ""


@pytest.mark.parametrize(
    ("mode", "kind", "switches", "expected"),
    [
        ("late", "order", 0, ["announce: was about to write ready", "require: read 0 from ready"]),
        (
            "wake",
            "deadlock",
            1,
            [
                "look: read 0 from ready",
                "announce: wrote 1 to ready",
                "wait: waits to be woken at changed",
            ],
        ),
        (
            "cycle",
            "deadlock",
            None,
            [
                "take first: took first",
                "take second: took second",
                "want first: waits for first, which thread N holds",
                "want second: waits for second, which thread N holds",
            ],
        ),
        (
            "kept",
            "deadlock",
            0,
            [
                "keep: took second",
                "take second: waits for second, which thread N held when it ended",
                "join: waits for thread N to end",
            ],
        ),
        (
            "folder",
            "race",
            None,
            [
                'access: called access("folder", F_OK) = -1 ENOENT',
                'mkdir: called mkdir("folder", 0700) = 0',
                'mkdir: called mkdir("folder", 0700) = -1 EEXIST',
            ],
        ),
    ],
)
def test_the_cause_names_the_bugs_lines(causes, mode, kind, switches, expected):
    found = emutrace.hunt([causes, mode], seeds=range(1, 400), export=False, jobs=1)
    cause = found.cause
    assert (cause.kind, cause.doubts, found.doubts) == (kind, (), ())
    assert switches in (None, cause.switches)
    said = {f"{label(x)}: {re.sub('thread [0-9]+', 'thread N', x.action)}" for x in cause.events}
    assert said >= set(expected)


def test_a_race_is_in_every_report(build):
    second_large_library = ("-Wl,--no-as-needed", "-lstdc++")  # The recording must keep both.
    causes = build("schedule/causes.c", "x86_64", "-O0", "-g", "-pthread", *second_large_library)
    reports = ("--json", "--junit", "hunt.xml", "--markdown", "hunt.md")
    found = json.loads(cli("hunt", "--seeds", "1:400", *reports, causes, "pointer").stdout)
    cause = found["cause"]
    assert (cause["kind"], cause["switches"], found["first_divergence"]) == ("race", 1, None)
    assert [(LABELS[x["frames"][-1]["line"]], x["action"]) for x in cause["events"]][2:] == [
        ("clear", "wrote 0 to pointer"),
        ("use", "read 0 from pointer"),
        ("use", "took SIGSEGV"),
    ]
    assert cause["summary"] in Path("hunt.md").read_text()
    assert cause["summary"] in ElementTree.parse("hunt.xml").find("*/testcase/failure").text
    with loaded("trace.pftrace") as query:
        arrows = query(ARROWS)
    assert [each["name"] for each in arrows] == [each["action"] for each in cause["events"][1:]]

    write = next(emutrace.open("trace.bundle").who_wrote("pointer"))
    assert (write.time, write.tid) == (cause["events"][2]["time"], cause["events"][2]["tid"])


def test_a_failure_in_every_order_has_no_cause():
    found = emutrace.hunt("false", seeds=range(1, 3), export=False)
    assert found.cause is None
    assert "it needs no switch" in as_markdown(found, [])
