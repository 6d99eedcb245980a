"""Code that is generated, rewritten or replaced, and code at the end of a page."""

from pathlib import Path

import pytest

from tests.engine.stacks.claims import assert_balanced
from tests.support import MAIN_ARCHES, call_trees


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_generated_code(build, trace, guest, level):
    recording = trace(build("flow/generated.c", guest, level))
    Path(f"/tmp/perf-{recording.stacks()[0].pid}.map").unlink()
    assert_balanced(recording)
    assert call_trees(recording, {"main", "rewritten", "storing", "callback"}) == [
        """\
main
  rewritten
    callback
  rewritten
    callback
    callback
  storing
    callback"""
    ]


@pytest.mark.parametrize("guest", MAIN_ARCHES)
@pytest.mark.replayed
def test_libraries_that_share_an_address(build, trace, guest):
    wish = "-Wl,-Ttext-segment=0x20000000"  # Unasked, QEMU never hands out an address twice.
    first, second = (
        build("flow/library.c", guest, "-O2", "-shared", "-fPIC", wish, f"-DNAME={name}")
        for name in ("first", "second")
    )
    recording = trace(build("flow/reload.c", guest, "-O2"), first, second, first)
    assert recording.outcome.exit_status == 0
    assert_balanced(recording)
    assert call_trees(recording, {"enter", "first", "second"}) == [
        "enter\n  first\nenter\n  second\nenter\n  first"
    ]


def test_thumb_code_at_the_end_of_a_page(build, trace):
    recording = trace(build("flow/page_end.S", "arm"))
    assert_balanced(recording)
    names = [f"{a}_then_{b}" for a in ("short", "long") for b in ("short", "long")]
    assert call_trees(recording, {*names, "in_a32", "leaf"}) == [
        "\n".join(f"{name}\n  in_a32\n  leaf" for name in names)
    ]
