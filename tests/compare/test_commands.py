"""`compare` and `diff` as a user runs them, with the page in Chromium."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import CHECKOUT, MAIN_ARCHES, cli
from tests.support.images import Layout, program, tar, write_archive
from tests.support.perfetto import loaded

CHAR_SIGN = str(CHECKOUT / "examples/portability/char_sign.c")
PROBE = """<script>
const column = (n) => [...document.querySelectorAll("#functions tbody tr:not([hidden])")]
  .map((row) => row.cells[n].dataset.value ?? row.cells[n].textContent);
document.querySelectorAll("#functions th")[4].click();
const sorted = column(4).map(Number);
const filter = document.querySelector("#filter");
Object.assign(filter, { value: "IMG" }).dispatchEvent(new Event("input"));
document.body.dataset.seen = JSON.stringify({
  sorted, filtered: column(0), images: document.images.length, title: document.title,
  flames: [...document.querySelectorAll(".flames.ready .frame text")].map((e) => e.textContent),
});
</script></body>"""


def test_compare_three_builds(build):
    builds = [build(CHAR_SIGN, guest, "-w", "-pthread", "-O2") for guest in MAIN_ARCHES]
    same = cli("compare", "--no-export", *builds, "--", "--plain text")
    assert same.returncode == 0, same.stderr
    assert same.stdout.count("No divergence was found") == 2 and "output is the same" in same.stdout

    result = cli("compare", "--json", "-o", "both", *builds[:2])
    found = json.loads(result.stdout)
    assert (result.returncode, found["first_divergence"]["function"]) == (1, "put_text")
    assert found["output_differs"] and found["runs"][1]["stdout"]["text"] == "naïve café\n"
    assert {"calls", "self", "total"} <= found["functions"][0]["sides"][1].keys()
    with loaded("both.pftrace") as query:
        rows = query("""select process.name run, slice.name from slice
            join thread_track on track_id = thread_track.id join thread using (utid)
            join process using (upid) where slice.name in ('main', 'first divergence')""")
    assert sorted((row["run"], row["name"]) for row in rows) == [
        (run, name)
        for run in ("A: char_sign (x86_64)", "B: char_sign (aarch64)")
        for name in ("first divergence", "main")
    ]


def test_each_architecture_of_an_image(build):
    layout, images = Layout(), []
    for guest, platform in (("x86_64", "linux/amd64"), ("aarch64", "linux/arm64")):
        layer = tar(program("bin/escape", build(CHAR_SIGN, guest, "-O1", "-static")))
        images.append(layout.image(layer, platform=platform))
    archive = write_archive("both.tar", layout.files(layout.index(*images)))
    result = cli("compare", "--json", "--no-export", "--image", archive, "escape", "--", "é")
    found = json.loads(result.stdout)
    assert [run["arch"] for run in found["runs"]] == ["x86_64", "aarch64"]
    assert (result.returncode, found["first_divergence"]["function"]) == (1, "put_text")


def test_the_page_sorts_and_keeps_names_as_text(recorded):
    flags = ("compare/hostile.c", "aarch64", "-static")
    runs = [recorded(*flags, compiler="clang", arguments=each).path for each in ((), ("x",))]
    result = cli("diff", *runs, "--html", "page.html")
    assert result.returncode == 1 and "\x1b" not in result.stdout and "\\x1b[31m" in result.stdout
    page = Path("page.html").read_text()
    assert not re.search(r'(src|href)="', page)
    Path("probed.html").write_text(page.replace("</body>", PROBE))
    browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=profile", "--dump-dom"]
    dom = subprocess.run([*browser, "probed.html"], capture_output=True, text=True).stdout
    seen = json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))
    (name,) = seen["filtered"]
    assert "</svg><img src=x" in name and {name, "main"} <= set(seen["flames"])
    assert (seen["images"], seen["title"]) == (0, "emutrace: aarch64 against aarch64")
    assert seen["sorted"] == sorted(seen["sorted"], reverse=True) and seen["sorted"][0] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["diff", "notes.txt"], "two or more"),
        (["diff", "notes.txt", "notes.txt"], "notes.txt"),
        (["compare", "/bin/true", "./missing"], "no such file"),
        (["compare", "/bin/true", "/bin/true", "--html", "no/folder.html"], "cannot write"),
        (["compare", "--image", "debian"], "--arch for each"),
    ],
)
def test_bad_input(arguments, cause):
    Path("notes.txt").write_text("no recording")
    result = cli(*arguments)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and cause in result.stderr
