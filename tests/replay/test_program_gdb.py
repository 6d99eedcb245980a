"""Real gdb on a recorded program."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import emutrace
from emutrace.replay.gdb.protocol import PACKET, framed
from emutrace.replay.kinds import replayer_of
from emutrace.replay.programs import registers
from emutrace.replay.programs.debug import checkpoints
from emutrace.replay.programs.debug.checkpoints import Checkpoints
from emutrace.replay.programs.debug.timeline import ImageTimeline
from emutrace.replay.programs.execution import Execution
from tests.docs.outputs import fits
from tests.support import CHECKOUT, MAIN_ARCHES, MORE_ARCHES, cli
from tests.support.gdb import check, session

ARCHES = (*MAIN_ARCHES, *MORE_ARCHES)


def record(*command, **options):
    return emutrace.record([*map(str, command)], export=False, **options)


def record_debugged(build, guest, **options):
    """Its files are gone afterwards. The second library is loaded where the first was."""
    flags = ("-shared", "-fPIC")
    built = [build("debugged_library.c", guest, *flags, f"-DFACTOR={each}") for each in (3, 4)]
    Path("gone").mkdir()
    files = [
        shutil.copy(each, f"gone/{name}")
        for each, name in zip([build("debugged.c", guest), *built], ("main", "a", "b"), strict=True)
    ]
    recording = record(*files, **options)
    shutil.rmtree("gone")
    return recording


TOUR = (
    ("frame", r"main \(count=3.*nowhere"),
    ("break triple", "pending"),
    ("reverse-continue", r"triple \(x=6\)"),
    ("next", "return tripled"),
    ("print tripled", "= 24"),
    ("reverse-continue", ""),
    ("reverse-continue", r"triple \(x=6\)"),
    ("finish", "Value returned is .* = 18"),
    ("delete", ""),
    ("tbreak stand_still", ""),
    ("reverse-continue", "stand_still"),
    ("info threads", r'\* 1 .*"main".*\n  2 '),
    ("print own", "= 5"),
    ("print (int)errno", "= 9"),
    ("thread 2", ""),
    ("print own", "= 7"),
    ("backtrace", r"work \(argument=0x7\)"),
    ("thread 1", ""),
    ("watch input[0]", "watchpoint"),
    ("reverse-continue", "Old value = 104 'h'\nNew value = 0"),
    ("backtrace", "read.*main"),
    ("delete", ""),
    ("watch total", ""),
    ("reverse-continue", r"Old value = 6\nNew value = 3\n.*total = add"),
    ("continue", r"Old value = 3\nNew value = 6\n"),
    ("delete", ""),
    ("tbreak add if b == 2", ""),
    ("reverse-continue", r"add \(a=1, b=2\)"),
    ("reverse-finish", "total = add"),
    ("next", r"for \(int i"),
    ("next", "total = add"),
    ("reverse-next", r"for \(int i"),
    ("reverse-step", r"add \(a=1, b=2\)"),
    ("tbreak halve", ""),
    ("continue", r"halve \(x=6.5\)"),
    ("next", ""),
    ("info locals", "half = 3.25"),
    ("finish", "Value returned is .* = 3.25"),
    ("continue", "received signal SIGUSR1"),
    ("tbreak on_signal", ""),
    ("continue", r"on_signal \(number=10\)"),
    ("backtrace", "signal handler called"),
    ("set var total = 1", "not allowed"),
    ("print add(1, 2)", "Cannot call"),
    ("continue", "received signal SIGSEGV"),
    ("continue", "No more reverse-execution history"),
    ("reverse-continue", "No more reverse-execution history"),
    ("monitor when", "^0\n"),
)


@pytest.mark.parametrize("guest", ARCHES)
def test_a_tour_from_the_crash(build, guest):
    check(record_debugged(build, guest).path, *TOUR)


def test_the_tour_on_a_new_qemu(build, new_qemu):
    recording = record_debugged(build, "aarch64", qemu=new_qemu)
    vdso = ("info address __kernel_rt_sigreturn", "is at")
    check(recording.path, vdso, *TOUR, options=("--qemu", new_qemu))


def test_times_are_those_of_the_other_commands(build):
    recording = record_debugged(build, "x86_64")
    call, end = next(recording.syscalls("write")), recording.overview.end
    inside = next(recording.calls("triple"))["start"][0]
    check(
        recording.path,
        ("x/i $pc", "syscall"),
        ("print $rdx", "= 5"),
        (f"monitor goto {inside}", "triple"),
        ("monitor when", f"^{inside}\n"),
        ("monitor goto 9G", "covers the times"),
        ("continue", "SIGSEGV"),
        ("monitor when", f"^{end - 1}\n"),
        options=("--at", str(call.time)),
    )


def test_steps_are_those_of_a_native_session(build):
    program = build("debugged.c", "x86_64")
    steps = ("break main", "continue", "step", "info locals", *["step"] * 22, "finish")
    ours = session(record(program).path, *steps, options=("--at", "0"))
    words = [word for step in steps for word in ("-ex", r"echo \f", "-ex", step)]
    words[words.index("continue")] = "run"
    native = subprocess.run(
        ["gdb-multiarch", "-nx", "-batch", *words, program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout.split("\f")[1:]

    def steady(answers):
        return [re.sub(r"0x\w+", "", each) for each in answers[4:]]

    assert steady(ours) == steady(native)
    assert "halve (x=6.5)" in "".join(ours)


@pytest.mark.parametrize("guest", ["x86_64", "riscv64"])
def test_no_hit_is_lost_between_threads(build, guest):
    recording = record(build("debugged_threads.c", guest))
    first = next(recording.calls("count"))[0]
    there_and_back = (("continue", "No more"), ("reverse-continue", "No more"))
    check(
        recording.path,
        ("reverse-continue", "No more"),
        ("break count", ""),
        ("watch calls", ""),
        ("ignore 1 999", ""),
        ("ignore 2 999", ""),
        *there_and_back,
        ("info breakpoints", "hit 240 times.*hit 240 times"),
        options=("--at", str(first["start"]), "--pid", str(first["pid"])),
    )


def test_a_process_image_is_chosen_and_named(build):
    recording = record(build("debugged_threads.c", "x86_64"))
    parent, child = sorted(recording.overview.processes, key=lambda each: bool(each.parent))
    done = cli("debug", recording.path, "--", "-nx", "-batch", "-ex", "bt", "-ex", "print calls")
    assert re.search(f"process {child.pid} .*Aborted.*a fork of {parent.pid}", done.stderr)
    assert re.search(r"abort.*main.*= 120", done.stdout, re.DOTALL)
    done = cli("debug", recording.path, "--pid", str(parent.pid), "--", "-nx", "-batch")
    assert re.search(r"\(true\).*an exec", done.stderr)


def test_a_strangers_names_and_scripts_stay_data(tmp_path):
    script = (
        ".pushsection .debug_gdb_scripts,\"MS\",@progbits,1\n.ascii \"\\4x\\nopen('ran', 'w')\\0\""
    )
    Path("script.s").write_text(f'{script}\n.section .note.GNU-stack,"",@progbits\n')
    name = "a b'\n!touch ran;$(touch ran)"
    source = CHECKOUT / "tests/programs/debugged.c"
    subprocess.run(["gcc", "-g", source, "script.s", "-o", name], check=True)
    (tmp_path / "trusting").write_text("set auto-load safe-path /\n")
    asked = ("--", "-nx", "-ix", "trusting", "-batch", "-ex", "info line main")
    assert "debugged.c" in cli("debug", record(f"./{name}").path, *asked).stdout
    assert not Path("ran").exists()


def test_ctrl_c_stops_a_motion(build):
    recording = record(build("debugged.c", "x86_64"))
    ours, theirs = socket.socketpair()
    with ours, theirs, replayer_of(recording).debuggee(0, None) as debuggee:
        ours.sendall(framed(b"vCont;c") + b"\x03" + framed(b"vCont;c") + framed(b"k"))
        debuggee.serve(theirs)
        assert [each[:3] for each in PACKET.findall(ours.recv(1000))] == [b"T02", b"T1e"]


def test_the_guides_session(tmp_path):
    guide = (CHECKOUT / "docs/guides/debug.md").read_text()
    shown = re.findall(r"(?m)^\(gdb\) (.*)\n((?:(?!\(gdb\)|```).*\n)*)", guide)
    source = CHECKOUT / "examples/evict.c"
    Path("unlucky.c").write_text("int rand(void) { return 3; }")
    subprocess.run(["aarch64-linux-gnu-gcc", "-g", source, "unlucky.c", "-o", "evict"], check=True)
    answers = session(record("./evict").path, *(step for step, _ in shown))
    for (step, text), answer in zip(shown, answers, strict=True):
        assert fits(text, answer), (step, answer)


@pytest.mark.parametrize("guest", ARCHES)
def test_stopping_anywhere_changes_nothing(build, guest, monkeypatch):
    """Each moment is reached by single steps, and again in one run from an earlier copy."""
    recording = record(build("awkward_places.c", guest, "-O1", "-static"))
    start, end = (each.time for each in recording.syscalls("getppid"))
    monkeypatch.setattr(checkpoints, "NEAR", 16)
    monkeypatch.setattr(checkpoints, "MOST_KEPT", 4)
    with ExitStack() as resources:
        execution = resources.enter_context(Execution(recording.reader))
        (image,) = recording.reader.process_table.process_images
        decoder = registers.RegisterDecoder(execution, image)
        timeline = ImageTimeline(execution.chunks, image)
        copies = Checkpoints(execution, timeline)

        def general_at(place):
            copies.go_to(place)
            file = registers.register_file(execution, image, timeline.tid_of(place))
            return decoder.in_hex(file, None)

        places = [timeline.at(start)]
        while timeline.time_of(places[-1]) < end:
            places.append(timeline.beside(places[-1], None, True))
        assert sum(map(timeline.is_fault, places)) == 1
        stepped = [general_at(each) for each in places]
        copies.go_to(timeline.last)
        assert len(execution.sandbox.processes) <= 4 + 2
        assert [general_at(each) for each in reversed(places)] == stepped[::-1]
        execution.run_to(None)
