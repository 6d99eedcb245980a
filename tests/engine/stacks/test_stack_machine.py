"""The stack machine on made-up events, with no QEMU."""

from textwrap import dedent

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emutrace.analysis.profile import costs
from emutrace.base.c import RecordKind
from emutrace.engine.engine import DamagedInput, Engine
from emutrace.engine.observers.slices import Slices
from tests.fuzz.grammar import made_up_code
from tests.support import observers
from tests.support.events import ENGINE, FRAME, SLOT, THREADS, Machine, random_run, record, sections

CHOICES = st.lists(st.integers(0, 999), max_size=120)


def tree(text):
    return dedent(text).strip()


def started(**options):
    return Machine().thread(1, "main", **options).work(1)


def counts(machine):
    engine = machine.play().engine
    return {each.name: (each.calls, each.self, each.total) for each in costs(engine)}


def test_a_tail_call_takes_its_callers_place():
    machine = started().call("f").tail_call("g").call("h").back().back().syscall(1)
    assert machine.draw() == tree("""
        main
          f
          g
            h
          sys_1
    """)


def test_total_counts_recursion_once():
    machine = started().call("f").work(10).call("f").work(10).back().back()
    assert counts(machine) == {"main": (1, 3, 27), "f": (2, 24, 24)}


def test_longjmp_finds_the_right_one_among_recursive_frames():
    machine = started().call("f").work(1).call("f").work(1)
    second = machine.save()
    machine.call("f").work(1).call("f").work(1).load(second).call("landed")
    assert machine.work(1).draw() == tree("""
        main
          f
            f
              f
                f
              landed
    """)


def test_without_registers_the_same_longjmp_is_marked_as_a_guess():
    machine = started(registers=False).call("f").work(1)
    target = machine.save()
    machine.call("f").work(1).call("longjmp").load(target).work(1)
    assert machine.play().totals.guessed_frames == 1
    assert "f?" in machine.draw()


def park_in_a_new_fibre(machine, sp, name):
    """Start a fibre that gives control back from inside `name`, and give both sides' registers."""
    home = machine.call("resume").work(1).save()
    machine.load(machine.fibre("body", sp)).call(name).call("pause").work(1)
    parked = machine.save()
    machine.load(home).back()
    return parked


def test_twin_fibres_parked_in_one_function_stay_apart():
    machine = started()
    first = park_in_a_new_fibre(machine, 0x100000, "step")
    second = park_in_a_new_fibre(machine, 0x110000, "step")
    home = machine.call("resume").work(1).save()
    machine.load(first).back().call("in_first").work(1)
    machine.load(second).back().call("in_second").work(1).load(home).back()
    assert machine.draw() == tree("""
        main
          resume
          resume
          resume

        body
          step
            pause
            in_first

        body
          step
            pause
            in_second
    """)


def test_a_fibre_keeps_its_frames_when_another_thread_resumes_it():
    machine = started()
    parked = park_in_a_new_fibre(machine, 0x100000, "step")
    machine.thread(2, "worker").work(1).load(parked).back().call("moved").work(1)
    assert machine.draw().split("\n\n")[1] == "body\n  step\n    pause\n    moved"


def test_a_stack_that_moves_while_its_fibre_visits_the_threads_keeps_its_frames():
    machine = started()
    home = machine.now.sp
    machine.load(machine.fibre("body", sp=0x80000)).call("worker").call("visit")
    own = machine.now.sp
    machine.move_stack_pointer(home - 16, owner=7).call("errand").back()
    machine.move_stack_pointer(own + 0x10000, owner=7).back().call("after").work(1)
    assert machine.draw().split("\n\n")[1:] == [
        "body\n  worker\n    visit\n      errand\n    after"
    ]


@pytest.mark.parametrize("has_returned", [False, True])
def test_a_preempted_goroutine_keeps_its_frames_when_another_takes_its_old_stack(has_returned):
    machine = started()
    machine.load(machine.fibre("body", sp=0x80000)).work(1)
    if has_returned:
        machine.now.returns.append(("runtime.goexit", machine.fibre("runtime.goexit", 0).pc + 1))
        machine.back().move_stack_pointer(machine.now.sp - FRAME - SLOT, owner=0)
    moved = machine.call("preempted").work(1).save()
    machine.call("runtime.morestack").work(1)
    moved.pc, moved.sp = moved.pc + 1, moved.sp - FRAME + 0x10000
    machine.load(machine.fibre("other", sp=0x400000)).work(1)
    machine.load(machine.fibre("heir", sp=0x80000)).work(1).load(moved).call("after").work(1)
    assert "\n  preempted\n    runtime.morestack\n    after" in machine.draw()
    assert machine.play().totals.guessed_frames == 0


def test_a_fibre_that_a_call_started_parts_from_its_callers_when_it_is_parked():
    machine = started()
    home = machine.call("start").work(1).save()
    machine.call("on_stack").move_stack_pointer(0x100000, owner=0).call("body").work(1)
    parked = machine.save()
    machine.load(home).back().load(parked).call("again").work(1)
    assert machine.draw() == tree("""
        main
          start
            on_stack
              body

        on_stack
          body
            again
    """)


def test_a_fibre_goes_to_another_thread_while_its_last_is_on_a_stack_that_it_borrowed():
    machine = started()
    machine.load(machine.fibre("body", sp=0x800000)).call("wait").work(1)
    parked = machine.save()
    machine.call("on_stack").move_stack_pointer(0x100000, owner=0).call("idle").work(1)
    machine.thread(2, "thief").work(1).load(parked).call("stolen").work(1)
    machine.thread(1).call("still_idle").work(1)
    assert set(machine.draw().split("\n\n")) >= {
        "body\n  wait\n    on_stack\n      idle\n    stolen",
        "on_stack\n  idle\n    still_idle",
    }


def test_a_signal_just_after_a_switch_interrupts_the_fibre_that_was_resumed():
    machine = started()
    machine.code.modules[0] = machine.code.modules[0]._replace(path="toy")  # It is not a JIT's.
    parked = park_in_a_new_fibre(machine, 0x100000, "step")
    machine.call("resume").work(1).load(parked)
    machine.sigreturn(machine.signal("handler", 0x900000)).back().call("after").work(1)
    assert machine.draw().split("\n\n")[1] == tree("""
        body
          step
            pause
              handler
                sys_15
            after
    """)


@pytest.mark.parametrize(("depth", "base"), [(10, "main"), (1100, "run?")])
def test_a_fibre_that_is_too_deep_to_go_under_its_handler_is_marked(depth, base):
    machine = started().call("run")
    sp = machine.now.sp
    machine.move_stack_pointer(0x100000, owner=0)
    for _ in range(depth):
        machine.call("dive")
    fibre = machine.call("perform").now.sp
    machine.load(machine.fibre("handler", sp)).work(1).call("continue")
    machine.load(machine.fibre("resumed", fibre)).work(1)
    (stack,) = (each for each in machine.draw().split("\n\n") if "resumed" in each)
    assert stack.split()[0] == base


def test_a_thread_keeps_its_frames_when_it_changes_stream():
    machine = started(stream=0).call("f").work(1)
    machine.thread(2, "idle", stream=0).call("g").work(1)
    machine.thread(1, stream=1).call("inner").back().back()
    machine.thread(2, stream=1).back()
    assert machine.draw() == "main\n  f\n    inner\n\nidle\n  g"
    assert machine.play().totals.guessed_frames == 0


def test_a_fault_counts_only_what_ran_and_its_handler_nests():
    machine = started().call("f").fault(instructions=7, executed=2)
    interrupted = machine.signal("handler", sp=0x5000)
    machine.call("g").back().sigreturn(interrupted).work(6).back()
    assert machine.draw() == tree("""
        main
          f
            handler
              g
              sys_15
    """)
    assert counts(machine)["f"] == (1, 2 + 6 + 1, 9 + 6)


def test_a_signal_between_a_call_and_its_target_keeps_the_call():
    machine = started().call("f")
    machine.sigreturn(machine.signal("handler", sp=0x5000)).work(1).back()
    assert machine.draw() == "main\n  handler\n    sys_15\n  f"


def test_a_killed_threads_last_block_is_a_counted_range():
    totals = started().work(9).end(at_boundary=False).play().totals
    assert (totals.instructions, totals.uncertain_instructions) == (10, 8)


def test_after_a_gap_the_unseen_callers_are_guesses():
    machine = started().call("f").work(1).gap().work(1).call("g").back().back()
    assert machine.draw() == "main\n  f\nf?\n  g\nmain?"
    totals = machine.play().totals
    assert (totals.gaps, totals.guessed_frames) == (1, 2)


def test_a_checkpoint_just_after_a_gap_on_a_fibre_restores():
    machine = Machine().thread(1, "main").work(1)
    machine.load(machine.fibre("fibre", 1 << 20)).work(1).gap()
    cut = len(machine.words)
    saved, restored = machine.work(3).engine(), machine.engine()
    saved.run(machine.array(0, cut))
    restored.restore(saved.save())
    restored.run(machine.array(cut))
    assert (restored.totals().instructions, restored.totals().guessed_frames) == (3, 1)


def test_a_forked_child_inherits_frames_but_not_calls():
    machine = started().call("f").fork(process_image=2, tid=200).back()
    machine.thread(200, process_image=2).call("child").back().back()
    assert machine.draw() == "main\n  f\n    sys_57\n\nmain\n  f\n    child"
    assert counts(machine)["f"][0] == 1


def test_a_wait_ends_after_what_it_waited_for_and_costs_no_instructions():
    machine = started().syscall(202, None)
    machine.thread(2, "worker").work(500).syscall(60, None).end()
    played = machine.thread(1).result(0).work(1).play()
    ends = {row["tid"]: (row["end"], row["instructions"]) for row in played.ends}
    assert ends == {2: (503, 501), 1: (504, 3)}


def test_a_threads_end_delays_whoever_joins_it_and_nobody_else():
    machine = started().thread(2, "busy").work(1).thread(3, "early").call("join").work(1)
    machine.thread(4, "worker").work(500).syscall(60, None).end()
    machine.thread(1).hear_of_an_end().work(1).call("join").back()
    machine.thread(2).hear_of_an_end().work(1)
    machine.thread(3).hear_of_an_end().back()
    ends = {row["tid"]: row["end"] for row in machine.play().ends}
    assert ends == {4: 501, 1: 503, 2: 2, 3: 503}


def test_a_syscall_in_which_a_thread_is_killed_lasts_until_then():
    machine = started().syscall(202, None)
    machine.thread(2, "leaver").syscall(60, None).thread(3, "busy").work(500).stamp()
    machine.thread(1).end().thread(2).end()
    ends = {row["tid"]: row["end"] for row in machine.play().ends}
    assert ends == {1: 503, 2: 3, 3: 503}


def test_a_waiting_thread_does_not_stretch_a_restored_window():
    machine = started().syscall(202, None).thread(2, "busy").work(500).stamp().work(5)
    saver, restored = machine.engine(), machine.engine()
    slices = Slices(restored)
    saver.run(machine.array())
    restored.restore(saver.save())
    restored.finish()
    assert set(slices.take_rows()[["start", "end"]].tolist()) == {(502, 507)}


def test_cutting_the_stack_back_and_jumping_to_an_entry_stays_on_it():
    machine = started().call("interpret").work(1)
    handler = machine.fibre("handler", machine.now.sp - 16)
    machine.call("throw").work(1).load(handler).call("caught").work(1)
    assert machine.draw() == "main\n  interpret\n    throw\n  handler\n    caught"


def test_deoptimizing_a_large_frame_starts_no_fibre():
    machine = started().call("compiled").work(1)
    interpreter = machine.fibre("interpreter", machine.now.sp - 64)
    interpreter.pc += 8
    machine.move_stack_pointer(machine.now.sp - 3000, owner=0).call("unpack").back()
    machine.load(interpreter).call("callee").work(1)
    assert machine.draw() == "main\n  compiled\n    unpack\n  interpreter\n    callee"


@given(CHOICES)
def test_every_instruction_belongs_to_one_function(choices):
    machine = random_run(choices)
    played = machine.play()
    totals, functions = played.totals, counts(machine)
    assert sum(own for _, own, _ in functions.values()) == functions["main"][2]
    assert (functions["main"][2], totals.guessed_frames) == (totals.instructions, 0)
    depths = {row["tid"]: row["depth"] - 1 for row in played.ends}
    assert depths == {tid: len(each.returns) for tid, each in machine.threads.items()}


@given(CHOICES.filter(len), st.integers(0))
def test_a_restored_engine_goes_on_as_the_saved_one_does(choices, where):
    marks = []
    machine = random_run(choices, marks)
    cut = marks[where % len(marks)]
    original, restored = machine.engine(), machine.engine()
    ours, theirs = Slices(original), Slices(restored)
    original.run(machine.array(0, cut))
    ours.take_rows()
    restored.restore(original.save())
    for engine in (original, restored):
        engine.run(machine.array(cut))
        engine.finish()
    compared = ["end", "name", "context", "depth"]
    assert sorted(theirs.take_rows()[compared].tolist()) == sorted(
        ours.take_rows()[compared].tolist()
    )


@given(CHOICES, st.lists(st.tuples(st.integers(0), st.integers(0, 31)), min_size=1, max_size=8))
def test_flipped_bits_in_events_or_state_never_crash_the_engine(choices, flips):
    machine = random_run(choices)
    words, saver = machine.array(), machine.engine()
    saver.run(words)
    state = np.frombuffer(saver.save(), np.uint32).copy()
    for place, bit in flips:
        words[place % len(words)] ^= np.uint32(1 << bit)
        state[place % len(state)] ^= np.uint32(1 << bit)
    engine = machine.engine()
    attached = observers.attach(engine, observers.OBSERVERS)
    try:
        engine.restore(state.tobytes())
        assert engine.run(words) == len(words)
    except DamagedInput:
        pass
    slices = observers.answers(engine, attached)["slices"][0]
    assert slices["depth"].max(initial=0) <= len(words) + len(state)


def test_two_threads_with_one_home_are_damage():
    machine = Machine().thread(1, "main").work(1).thread(2, "main").work(1)
    engine = machine.engine()
    engine.run(machine.array())
    state = bytearray(engine.save())
    sections(state)[THREADS][-12] ^= 1  # The last thread's home.
    with pytest.raises(DamagedInput):
        machine.engine().restore(bytes(state))


def test_a_result_that_ends_the_only_frame_ends_its_block_too():
    words = record(RecordKind.TASK, 3, "IIII", 1, 1, 1, 0) + record(
        RecordKind.SYSCALL, 0, "I48x", 1
    )
    words += [*record(RecordKind.TRAP, 2, "QQ", 0, 0), 2, *record(RecordKind.RESULT, 0, "q", 0)]
    saved, restored = (Engine(made_up_code()) for _ in range(2))
    saved.learn_code(), restored.learn_code()
    saved.run(np.array(words, np.uint32))
    restored.restore(saved.save())
    restored.run(np.array([3], np.uint32))
    assert restored.totals().instructions == 3


@pytest.mark.parametrize("nth", [0, 1])
def test_a_thread_and_its_stack_agree_on_whether_it_has_run(nth):
    machine = Machine().thread(0x7777, "main").work(1)
    engine = machine.engine()
    engine.run(machine.array())
    state = np.frombuffer(engine.save(), np.uint32).copy()
    state[np.flatnonzero(np.roll(state, 1) == 100)[nth]] = 2**32 - 1  # A tid follows its pid.
    with pytest.raises(DamagedInput):
        machine.engine().restore(state.tobytes())


def test_a_state_from_the_end_of_time_is_damage():
    machine = Machine().thread(1, "main").work(1)
    engine = machine.engine()
    engine.run(machine.array())
    state = bytearray(engine.save())
    sections(state)[ENGINE][:8] = b"\xff" * 8
    with pytest.raises(DamagedInput):
        machine.engine().restore(bytes(state))


def test_an_unknown_block_is_damage():
    machine = started()
    machine.words.append(12345)
    with pytest.raises(DamagedInput):
        machine.play()
