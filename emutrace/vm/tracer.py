"""What `vm` and `qemu` share: a recording of a machine, which `ctl` can steer."""

import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import count

from emutrace.analysis.overview import build_overview
from emutrace.analysis.recorded_run import Outcome, RecordedRun
from emutrace.arch import Arch
from emutrace.base import c
from emutrace.base.errors import EmutraceError
from emutrace.base.output import StrPath
from emutrace.base.text import Remark
from emutrace.capture.options import TraceOptions
from emutrace.capture.session import RunResult, Session, write_ending
from emutrace.engine.engine import WHOLE_RUN, Window
from emutrace.format.chunks import ChunkWriter
from emutrace.format.reader import RecordingReader
from emutrace.provision.qemu.search import Qemu
from emutrace.vm import control
from emutrace.vm.monitor import Monitor
from emutrace.vm.naming.software import Software
from emutrace.vm.notes import MachineNotes

NUDGE_SECONDS = 0.5


class MachineTracer:
    def __init__(
        self,
        options: TraceOptions,
        arch: Arch,
        software: Software,
        resources: ExitStack,
        remark: Remark,
        window: Window = WHOLE_RUN,
    ) -> None:
        self._options, self._arch, self._software = options, arch, software
        self.session = Session(options, resources, remark, window=window)
        self._listener = control.Listener(self.session.file.path, resources)
        self.notes = MachineNotes(self.session, arch, software)
        self.system = self.session.drain.system
        self._asked_at: float | None = None
        self.starts_paused, self.obeys_ctl = False, True

    def plugin_options(self, qemu: Qemu, **more: str) -> tuple[str, ...]:
        mem = str(int(self._options.mem))
        return self.session.drain.plugin_options(qemu, self._arch, mem=mem, **more)

    def pump(self, monitor: Monitor) -> int:
        words = self.session.drain_once(self.notes.read)
        if self.session.recorder.has_stopped:
            self.system.wants_tracing, self.system.ignores_guest = False, 2**32 - 1
        else:
            self.session.save_if_due()
        self._listener.serve(lambda verb: self._obey(verb, monitor))
        if self._asked_at and time.monotonic() - self._asked_at > NUDGE_SECONDS:
            self._asked_at = None
            # A guest that takes no interrupts and touches no device gives the plugin no turn.
            if self.system.wants_tracing != self.system.is_tracing and not monitor.is_paused:
                monitor.ask("stop")
                monitor.ask("cont")
        return words

    def let_run(self) -> int:
        self.session.drain.detach()
        return 0

    def finish(self, outcome: Outcome) -> RunResult:
        naming, losses = self.notes.naming, list(outcome.losses)
        losses += naming.losses
        if self._software.kernel and not naming.has_kernel and not naming.losses:
            losses.append(
                "the given Linux kernel was never seen to run, so there is one track per vCPU"
                if self.system.kernel.state == c.KernelState.AWAITED or naming.has_given_up
                else "this QEMU lets no plugin read memory, so there is one track per vCPU: use "
                "a distribution's QEMU, or 9.2 or later"
            )
        if not self.session.code.block_rows and not self.system.is_tracing:
            losses.append(
                "tracing was never on: start it with `emutrace ctl start` or emutrace_start()"
            )
        outcome = replace(outcome, losses=tuple(losses), was_paused=self.starts_paused)
        return self.session.finish(outcome, self.notes.fatal_signals)

    def _obey(self, verb: str, monitor: Monitor) -> control.Answer:
        answer: control.Answer = {}
        if verb in ("start", "stop"):
            if not self.obeys_ctl:
                raise EmutraceError(
                    "a replay could not find that moment again: have the program call "
                    "emutrace_start() and emutrace_stop(), or give `replay` a window afterwards"
                )
            if self.session.recorder.has_stopped:
                raise EmutraceError("the recording has ended at --stop-at: run it again without")
            self.system.wants_tracing, self._asked_at = verb == "start", time.monotonic()
        elif verb == "snapshot":
            paths = (self.session.files.name.file(f".{number}.emutrace") for number in count(1))
            path = next(each for each in paths if not each.exists())
            self.session.save_so_far(path)
            answer["recording"] = str(path.absolute())
        state = {"tracing": bool(self.system.is_tracing), "guest_running": not monitor.is_paused}
        return {**answer, **state, "instructions": self.session.recorder.instructions}


def complete_snapshot(path: StrPath) -> RecordedRun:
    """Add the stacks and the summary to what `ctl snapshot` saved, without holding the guest up."""
    partial = RecordedRun(path).path
    overview_builder = build_overview(RecordingReader(partial), None)
    with partial.open("ab") as file:
        write_ending(ChunkWriter(file, is_new=False), overview_builder, Outcome(), {})
    return RecordedRun(path)
