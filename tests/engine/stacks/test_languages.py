"""Go, Rust and greenlet, whose runtimes do more to the stack than C's does."""

import subprocess
from collections import Counter

import pytest

from emutrace import arch
from tests.engine.stacks.claims import FLOW, assert_balanced, claims, environment
from tests.support import MAIN_ARCHES, call_trees, calls

GO_FUNCTIONS = {"main", "work", "grow", "spin", "survive", "raise", "fault", "rescue", "expect"}


@pytest.fixture(scope="session", params=MAIN_ARCHES)
def goroutines(request, tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "goroutines"
    variables = environment(GOARCH=arch.by_name(request.param).debian, CGO_ENABLED="0")
    subprocess.run(
        ["go", "build", "-o", program, FLOW / "goroutines.go"], env=variables, check=True
    )
    return program


def among_own(names):
    return [name for name in names if name in GO_FUNCTIONS]


def assert_agrees_with_go(recording):
    assert recording.outcome.exit_status == 0
    stacks, counts = list(claims(recording, "stack")), calls(recording)
    assert len(stacks) > 100
    for claim, frames in stacks:
        ours = [frame.function.removeprefix("main.") for frame in frames]
        assert among_own(ours) == among_own(claim.split())
    for claim, _ in claims(recording, "calls"):
        name, count = claim.split()
        assert counts[name] == int(count)
    for feature in ("copystack", "shrinkstack", "asyncPreempt", "sigpanic"):
        assert any(name.startswith(f"runtime.{feature}") for name in counts)


def test_goroutines_whose_stacks_grow_and_shrink(goroutines, trace):
    recording = trace(goroutines)
    assert_agrees_with_go(recording)
    assert_balanced(recording)


def test_recursion_that_is_preempted_before_it_has_a_frame(trace):
    variables = environment(GOARCH="arm64", CGO_ENABLED="0", GODEBUG="asyncpreemptoff=1")
    subprocess.run(["go", "build", FLOW / "preempted.go"], env=variables, check=True)
    stacks = claims(trace("./preempted", environment=variables), "bottom")
    depths = [sum(frame.function == "main.descend" for frame in frames) for _, frames in stacks]
    assert depths == [8] * 100


@pytest.mark.replayed
def test_callbacks_from_c_keep_their_callers(trace, tmp_path):
    subprocess.run(["go", "build", "-o", tmp_path / "callbacks"], cwd=FLOW / "cgo", check=True)
    recording = trace(tmp_path / "callbacks")
    own, stacks = {"main.main", "relay", "main.back"}, list(claims(recording, "stack"))
    assert len(stacks) == 3
    for claim, frames in stacks:
        assert [frame.function for frame in frames if frame.function in own] == claim.split()
    assert_balanced(recording)


def test_each_greenlet_has_its_own_frames(trace):
    recording = trace("/usr/bin/python3", FLOW / "greenlets.py")
    found = Counter()
    for claim, frames in claims(recording, "depth"):
        names = [frame.function for frame in frames]
        found[claim, names.count("_PyEval_EvalFrameDefault"), "Py_BytesMain" in names] += 1
    assert found == {
        ("first", 1, True): 24,
        **{(str(depth), 1 + depth, False): 8 for depth in range(3)},
    }
    assert_balanced(recording)


@pytest.mark.parametrize("level", ["0", "2"])
@pytest.mark.replayed
def test_rust_panics(trace, level):
    subprocess.run(["rustc", f"-Copt-level={level}", FLOW / "panics.rs"], check=True)
    recording = trace("./panics", environment=environment(RUST_BACKTRACE="0"))
    assert_balanced(recording)
    assert call_trees(recording, {"dive", "caught", "clean_up"}) == [
        """\
dive
  dive
    dive
      dive
        clean_up
      clean_up
    caught
    clean_up
  caught
  clean_up"""
    ]
