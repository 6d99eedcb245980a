"""Checks what the programs in tests/programs/flow claim about their own stacks and calls."""

import itertools
import os
import re

from tests.support import PROGRAMS, calls, totals

FLOW = PROGRAMS / "flow"
PORTABLE = (
    *("calls.c", "longjmp.c", "signals.c", "alternate_stack.c", "mid_block_fault.c"),
    *("ucontext.c", "jumps.c", "alloca.c", "linking.c", "inline_data.c", "copied_stacks.c"),
)


def build_scenarios(build, guest, *flags, compiler="gcc", sources=None):
    """Link scenarios into one program. Only the main architectures have C++ and assembly."""
    if sources is None:
        has_all = guest in ("x86_64", "aarch64", "riscv64")
        sources = (*PORTABLE, "switches.c", "exceptions.cc") if has_all else PORTABLE
    libraries = ["-lstdc++"] if "exceptions.cc" in sources else []
    paths = (FLOW / source for source in sources)
    return build("flow/main.c", guest, *paths, *flags, *libraries, compiler=compiler)


def environment(**variables):
    return {**os.environ, **variables}


def claims(recording, kind):
    """Give each claim of one kind, with the stack that made it."""
    for syscall in recording.syscalls("%file", stacks=True):
        if found := re.search(rf"{kind}: ([^\"']*)", str(syscall.args)):
            yield found[1], [frame for frame in syscall.frames if not frame.inlined]


def own_functions():
    text = "".join(path.read_text() for path in FLOW.glob("*.c*"))
    return {
        "main",
        *re.findall(r"(?:^FRAME .*?static [^(]*?|SCENARIO\(|ROUTINE\()(\w+)[(),]", text, re.M),
    }


def spell(frames, own):
    """Write a stack as EXPECT does: without what starts a thread, and without `access`."""
    words, marker = [], [frame.function for frame in frames[-2:]]
    frames = frames[: -2 if marker[0] == "access" else -1]  # It may call a helper to trap.
    for is_own, run in itertools.groupby(frames, lambda frame: frame.function in own):
        if is_own:
            words += (frame.function for frame in run)
        elif words:
            words.append("*")
    return " ".join(words)


def broken_claims(recording):
    own, counts, broken = own_functions(), calls(recording), []
    stacks = list(claims(recording, "stack"))
    assert stacks
    for claim, frames in stacks:
        found = spell(frames, own)
        if not (found.endswith(claim[4:]) if claim.startswith("...") else found == claim):
            broken.append(f"{claim}: {' '.join(frame.function for frame in frames)}")
    for claim, _ in claims(recording, "calls"):
        name, count = claim.split()
        if counts.get(name, 0) != int(count):
            broken.append(f"{claim}: {counts.get(name)} calls")
    return list(dict.fromkeys(broken))


def assert_exact(recording):
    assert recording.outcome.exit_status == 0
    assert broken_claims(recording) == []
    assert_balanced(recording)


def assert_balanced(recording):
    found = totals(recording)
    assert (found.guessed_frames, found.stack_corrections, found.blind_threads) == (0, 0, 0)
    assert sum(function.self for function in recording.profile()) == found.instructions
