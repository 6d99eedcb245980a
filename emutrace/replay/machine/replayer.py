"""Executes a machine's recording again."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from emutrace.analysis.memory.contents import Contents
from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.base.errors import MachineFailed
from emutrace.base.text import Remark
from emutrace.capture.options import OutputOptions, TraceOptions
from emutrace.engine.engine import END_OF_TIME, WHOLE_RUN, Window
from emutrace.engine.playback import Progress
from emutrace.replay import withheld
from emutrace.replay.gdb.launch import Debuggee
from emutrace.replay.machine.stored_guest import end_of, guest_of
from emutrace.replay.path_check import PathCheck
from emutrace.replay.replayer import Replayed, Replayer
from emutrace.replay.unbundling import Unbundled
from emutrace.vm.guest import Guest
from emutrace.vm.run import BACKSTOP_FACTOR, BACKSTOP_SECONDS, GuestRun
from emutrace.vm.trace import RunWatcher, VmResult, trace_guest
from emutrace.vm.tracer import MachineTracer

UNKNOWN_SECONDS = 60  # For how long a run that was cut off may have gone untraced.


class Follower(RunWatcher):
    """Checks a run against its recording, and ends it where the host ended that."""

    def __init__(
        self,
        recorded: RecordedRun,
        window: Window = WHOLE_RUN,
        is_question: bool = False,
        progress: Progress | None = None,
    ) -> None:
        self._recorded, self._progress, self._end = recorded, progress, end_of(recorded)
        self._ends_itself = bool(self._end and not self._end["was_ended"] and recorded.reaches_end)
        self._is_question, self._is_ended = is_question, False
        self._changed = (0, time.monotonic())
        self.window, self.difference = window, None

    difference: str | None

    def trace(self, guest: Guest, output: OutputOptions, remark: Remark) -> VmResult:
        head = self._recorded.reader.head
        return trace_guest(
            guest,
            TraceOptions.of(output),
            remark,
            boot=head.get("boots", False),
            paused=head.get("starts_paused", False),
            is_silent=self._is_question,
            watcher=self,
        )

    def begin(self, tracer: MachineTracer, run: GuestRun) -> None:
        self._run, self._recorder = run, tracer.session.recorder
        self._check = PathCheck(self._recorded, tracer.session, self._progress)
        tracer.obeys_ctl = False
        if self._recorded.outcome.stopped_at or not self._ends_itself:
            self._recorder.at(self._recorded.overview.end, self._recorder.stop)
        if self._end and not self._ends_itself:
            run.emulator.out.most, run.emulator.errors.most = self._end["output_sizes"]

    def is_over(self) -> bool:
        self._is_ended = self._is_ended or bool(
            self._check.difference or self._is_answered or self._is_at_end or self._has_stalled()
        )
        return self._is_ended

    @property
    def _is_answered(self) -> bool:
        return self._is_question and self.window.end < END_OF_TIME and self._recorder.is_past_window

    @property
    def _is_at_end(self) -> bool:
        streams = (self._run.emulator.out, self._run.emulator.errors)
        has_output = not self._end or all(each.size == each.most for each in streams)
        return not self._ends_itself and self._check.is_at_end and has_output

    def _has_stalled(self) -> bool:
        """Only a guest that runs untraced, or not at all, escapes the check."""
        if (count := self._recorder.instructions) != self._changed[0]:
            self._changed = (count, time.monotonic())
        seconds = self._end["seconds"] if self._end else UNKNOWN_SECONDS
        return time.monotonic() - self._changed[1] > BACKSTOP_FACTOR * seconds + BACKSTOP_SECONDS

    def end(self, run: GuestRun, outcome: Outcome) -> Outcome:
        if run.emulator.interrupted_by:
            raise KeyboardInterrupt
        known, head = self._recorded.outcome, self._recorded.reader.head
        if self._check.difference or (self._is_ended and self._is_answered):
            self.difference = self._check.difference
            return Outcome()
        if run.was_ended and not self._is_ended:  # Nobody reads its output any more.
            return outcome
        has_one_cpu = head.get("machine", {}).get("cpus") == 1
        # With several vCPUs, the others run on for a while after one has ended the machine.
        is_exact = self._ends_itself and (has_one_cpu or not head.get("boots"))
        self._check.conclude(ends_together=is_exact and not known.stopped_at)
        self.difference = self._check.difference or self._other_ending(run, outcome, has_one_cpu)
        if self._ends_itself or self.difference:
            return replace(outcome, stopped_at=known.stopped_at)
        return replace(known, losses=(), was_paused=False)

    def _other_ending(self, run: GuestRun, outcome: Outcome, has_one_cpu: bool) -> str | None:
        known, digest = self._recorded.outcome, self._end and self._end["output_digest"]
        if digest and digest != run.emulator.out.digest() + run.emulator.errors.digest():
            return "it ran the same instructions, but printed something else"
        fields = ("exit_status", "timed_out", "panic", *["icount"] * has_one_cpu)
        if self._ends_itself and any(vars(outcome)[name] != vars(known)[name] for name in fields):
            return "it ran the recorded instructions, but then ended in another way"
        return None


class MachineReplayer(Replayer):
    def execute(
        self, output: OutputOptions, window: Window = WHOLE_RUN, is_question: bool = False
    ) -> Replayed:
        with ExitStack() as resources:
            opened = self.open_guest(resources, is_question)
            follower = Follower(self.recording, window, is_question, self.progress)
            result = follower.trace(opened.guest, output, self.remark)
            if self.progress:
                self.progress(1)
            return Replayed(result, self.explained(follower.difference, opened))

    @contextmanager
    def debuggee(self, at: int | None, pid: int | None) -> Iterator[Debuggee]:
        from emutrace.replay.machine.debugging import HeldRun

        with ExitStack() as resources:
            yield HeldRun(self, resources).debuggee(at, pid)

    def completed(self, found: Contents) -> Contents:
        """Add the bytes that no access has shown. QEMU can't stop several vCPUs at a time."""
        if self.recording.reader.head.get("machine", {}).get("cpus") != 1:
            return found
        from emutrace.replay.machine.debugging import HeldRun

        with ExitStack() as resources:
            return HeldRun(self, resources).completed(found)

    def open_guest(self, resources: ExitStack, is_question: bool = False) -> Unbundled:
        opened = guest_of(self.recording, self.qemu, resources)
        if opened.other_qemu:
            self.remark(f"the run may not repeat: {opened.other_qemu}")
        withheld.hand_over(opened.manifest.withheld)  # That announces them.
        for each in () if is_question else withheld.lacks(opened.manifest.withheld):
            self.remark(each)
        return opened

    def explained(self, difference: str | None, opened: Unbundled) -> str | None:
        if difference is None:
            return None
        return f"this is NOT the recorded run: {difference}; {opened.likely_cause('recording')}"


def repeats(recording: RecordedRun, guest: Guest, remark: Remark) -> bool:
    follower = Follower(recording, Window(END_OF_TIME - 1), is_question=True)
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
        try:
            follower.trace(guest, OutputOptions(output=f"{folder}/", export=False), remark)
        except MachineFailed:
            return False
    return follower.difference is None
