"""Hard control flow, checked against what each scenario says of itself."""

import subprocess

import pytest

import emutrace
from emutrace import arch
from emutrace.cli.render.facts import caveats
from tests.engine.stacks.claims import (
    assert_balanced,
    assert_exact,
    build_scenarios,
    claims,
    environment,
)
from tests.support import MAIN_ARCHES, call_trees, calls, cli

ONE_INSTRUCTION_BLOCKS = {"EMUTRACE_QEMU_SINGLESTEP": "1", "EMUTRACE_QEMU_ONE_INSN_PER_TB": "1"}
MORE_GUESTS = [("arm", "-marm"), ("arm", "-mthumb"), ("i386", "-g"), ("s390x", "-g")]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_main_architectures(build, trace, guest, compiler, level):
    assert_exact(trace(build_scenarios(build, guest, level, compiler=compiler)))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(("guest", "flag"), MORE_GUESTS)
def test_more_architectures(build, trace, guest, flag, level):
    assert_exact(trace(build_scenarios(build, guest, level, flag)))


@pytest.mark.parametrize(
    ("guest", "compiler", "flags"),
    [
        *((guest, "gcc", "-static") for guest in MAIN_ARCHES),
        ("x86_64", "gcc", "-no-pie -fno-pie -fno-plt -fstack-clash-protection"),
        ("x86_64", "gcc", "-mindirect-branch=thunk -mfunction-return=thunk"),
        ("x86_64", "gcc", "-mindirect-branch=thunk-inline -mfunction-return=thunk-inline"),
        ("x86_64", "clang", "-mretpoline"),
        ("aarch64", "gcc", "-mbranch-protection=standard"),
        ("riscv64", "gcc", "-msave-restore -DNO_TAIL_CALLS"),  # GCC then makes none.
        ("riscv64", "clang", "-msave-restore"),
    ],
)
@pytest.mark.replayed
def test_linking_and_hardening(build, trace, guest, compiler, flags):
    assert_exact(trace(build_scenarios(build, guest, "-O2", *flags.split(), compiler=compiler)))


@pytest.mark.parametrize(
    "blocks",
    [
        pytest.param({}, id="blocks", marks=pytest.mark.replayed),
        pytest.param(ONE_INSTRUCTION_BLOCKS, id="instructions", marks=pytest.mark.unreplayed),
    ],
)
@pytest.mark.parametrize("guest", [(name,) for name in MAIN_ARCHES] + MORE_GUESTS, ids="".join)
def test_a_storm_of_signals_changes_nothing(build, trace, guest, blocks):
    program = build_scenarios(build, guest[0], "-O2", *guest[1:])
    recording = trace(program, environment=environment(STORM="1", **blocks))
    assert_exact(recording)
    assert calls(recording)["on_tick"] > 1


@pytest.mark.parametrize(
    "variables", [{}, {"STORM": "1"}, {"STORM": "1", **ONE_INSTRUCTION_BLOCKS}]
)
def test_new_qemu(build, trace, new_qemu, variables):
    program = build_scenarios(build, "aarch64", "-O2")
    assert_exact(trace(program, qemu=new_qemu, environment=environment(**variables)))


@pytest.mark.parametrize("linking", [(), ("-static",)], ids=["dynamic", "static"])
@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_stripping_changes_no_stack(build, trace, guest, linking):
    program = build_scenarios(build, guest, "-O2", *linking)
    subprocess.run([f"{arch.by_name(guest).triplet}-strip", program, "-o", "bare"], check=True)
    named, bare = trace(program, output="named"), trace("./bare", output="bare")
    assert_balanced(bare)

    def places(recording):
        # With no bounds, a call within a function looks like any other.
        stacks = (each for each in claims(recording, "stack") if "inline_data" not in each[0])
        return {(claim, *(frame.address % 4096 for frame in frames)) for claim, frames in stacks}

    assert places(bare) == places(named)


@pytest.mark.parametrize("guest", ["riscv64", "arm"])
def test_tail_calls_show_with_neither_symbols_nor_unwind_records(build, trace, guest):
    flags = ("-O2", "-static", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
    program = build_scenarios(build, guest, *flags, sources=("jumps.c",))
    subprocess.run([f"{arch.by_name(guest).triplet}-strip", program, "-o", "bare"], check=True)
    counts = calls(trace("./bare", "tail_calls"))
    assert sum(count == 100_000 for count in counts.values()) == 2  # ping and pong


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_recursion_a_million_deep(build, trace, guest):
    assert_exact(trace(build_scenarios(build, guest, "-O2", sources=("deep.c",))))


def test_a_split_stack_keeps_its_callers(build, trace):
    program = build_scenarios(build, "x86_64", "-O2", "-fsplit-stack", sources=("split_stack.c",))
    recording = trace(program)
    assert_exact(recording)
    names = [frame.function for frame in next(claims(recording, "stack"))[1]]
    assert "__morestack" in names and "main" in names and names.count("descend") == 21


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_frames_that_a_continuation_replaced_are_guesses(build, trace, guest):
    recording = trace(build_scenarios(build, guest, "-O2", sources=("continuations.c",)))
    ((_, frames),) = claims(recording, "again")
    assert [frame.function for frame in frames[-2:]] == ["first", "access"]
    assert all(frame.guessed for frame in frames[:-1])


def test_frames_that_are_copied_in_after_the_switch_are_guesses(build, trace):
    recording = trace(build_scenarios(build, "x86_64", "-O2", sources=("late_copies.c",)))
    turns = [(claim, frames[0]) for claim, frames in claims(recording, "turn")]
    assert len(turns) == 12 and recording.overview.guessed_frames
    assert all(claim == frame.function or frame.guessed for claim, frame in turns)


@pytest.mark.parametrize("flags", ["-s", "-static", "-static -s"])
@pytest.mark.unreplayed
def test_a_join_that_has_no_name_is_reported(build, trace, flags):
    programs = [build("flow/late_join.c", "x86_64", "-O2", *each.split()) for each in (flags, "")]
    recording = emutrace.run(["sh", "-c", "; ".join(map(str, programs))], export=False)
    assert ["join" in each for each in caveats(recording)] == [True] * (flags == "-static -s")


@pytest.mark.parametrize("guest", ["x86_64", "riscv64"])
@pytest.mark.parametrize("records", ["-f", "-fno-"])
def test_code_whose_tail_calls_are_missed_is_reported(build, trace, guest, records):
    flags = ("-O2", "-s", f"{records}asynchronous-unwind-tables")
    recording = trace(build_scenarios(build, guest, *flags, sources=("jumps.c",)), "tail_calls")
    assert ["tail calls" in each for each in caveats(recording)] == [True] * (records == "-fno-")
    if records == "-fno-":
        assert "may include tail calls" in cli("report", recording.path, "-n0").stderr


def test_generated_code_that_takes_over_a_frame_has_its_own_cost(build, trace):
    recording = trace(build_scenarios(build, "x86_64", sources=("on_stack_replacement.c",)))
    assert_exact(recording)
    costs = {each.name: each.self for each in recording.profile()}
    assert costs["interpret"] == 4 and 2003 in costs.values()


@pytest.mark.parametrize("guest", MAIN_ARCHES)
def test_twin_fibres_keep_their_own_calls(build, trace, guest):
    recording = trace(build_scenarios(build, guest, "-O2"), "twins")
    left, right = (f"{side}_twin\n  park\n  park\n  park" for side in ("left", "right"))
    assert call_trees(recording, {"left_twin", "right_twin", "park"}) == [left, right] * 4
