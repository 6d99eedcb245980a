"""One run of a `vm` guest, traced or not, from its snapshot or its boot until its QEMU has gone."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from threading import Event

from emutrace.analysis.recorded_run import Outcome
from emutrace.base.errors import MachineFailed
from emutrace.base.text import Remark, printable
from emutrace.capture.drain import Drain
from emutrace.capture.supervisor import NAP_MILLISECONDS, Pump
from emutrace.vm import console, snapshots
from emutrace.vm.guest import Guest
from emutrace.vm.notes import messages_in
from emutrace.vm.start_up import StartUp
from emutrace.vm.supervisor import MachineSupervisor

# With a limit in the guest's time, ours only catches a kernel that no longer ticks.
BACKSTOP_FACTOR, BACKSTOP_SECONDS = 10, 60
UNTRACED_NAP_MILLISECONDS = 10
KEPT_OUTPUT_BYTES = 1 << 16
NO_PORTS = (
    "the kernel lacks virtio-console, so the program's output went to the console: build it with "
    "CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_CONSOLE, or see it with --console"
)


@dataclass(frozen=True)
class Behaviour:
    """What a run did, as far as it shows without a trace."""

    outcome: Outcome
    digest: str  # Of all its stdout and stderr; "" if they are a secret.
    stdout: str  # The end of each.
    stderr: str
    console: str
    # With several vCPUs, the others run on for a while after one has ended the machine.
    icount: int | None = None
    lacked_memory: bool = False

    @property
    def has_failed(self) -> bool:
        return self.outcome.exit_status != 0

    def differences(self, other: "Behaviour") -> list[str]:
        def ending(each: Behaviour) -> tuple[object, ...]:
            return each.outcome.exit_status, each.outcome.timed_out, each.outcome.panic

        has_changed = {
            "ending": ending(self) != ending(other),
            "output": "" not in (self.digest, other.digest) and self.digest != other.digest,
            "instruction count": None not in (self.icount, other.icount)
            and self.icount != other.icount,
        }
        return [name for name, changed in has_changed.items() if changed]


class GuestRun:
    def __init__(
        self,
        guest: Guest,
        drain: Drain,
        plugin: Callable[..., Sequence[str]],
        resources: ExitStack,
        *,
        timeout: float | None,
        remark: Remark,
        is_boot: bool = False,
    ) -> None:
        """`plugin` gives QEMU's options for it, given any further arguments."""
        self._hardware, limit = guest.hardware, timeout
        if guest.tick_limit and timeout:
            limit = timeout * BACKSTOP_FACTOR + BACKSTOP_SECONDS
        snapshot = None
        if is_boot:
            options = snapshots.boot_options(guest, resources)
        else:
            patience = None if guest.tick_limit else timeout
            snapshot = snapshots.open_snapshot(guest, resources, patience, remark)
            options = snapshots.board_options(guest)
        feed = guest.feed(resources, image=is_boot, payload=True).fileno()
        drain.system.tick_limit = guest.tick_limit
        machine = StartUp(
            guest, (*options, *plugin(feed=str(feed))), [feed], resources, snapshot=snapshot
        )
        if not is_boot:
            machine.restart_timers()
        machine.leave_the_stub()
        self.emulator, self.monitor = machine.emulator, machine.monitor
        self._supervisor = MachineSupervisor(self.emulator, self.monitor, drain, limit)
        self._has_shut_down = False

    def complete(
        self, pump: Pump, is_unwanted: Callable[[], bool], nap: int = NAP_MILLISECONDS
    ) -> None:
        def is_over() -> bool:
            self._has_shut_down = has_ended = "SHUTDOWN" in self.monitor.events
            return has_ended or bool(self.emulator.interrupted_by) or is_unwanted()

        self.monitor.ask("cont")
        self._supervisor.is_over = is_over
        self._supervisor.run(pump, nap=nap)

    @property
    def was_ended(self) -> bool:
        """Whether the host ended it, at a moment that would not repeat."""
        has_quit = self._supervisor.has_quit
        return not self._has_shut_down if has_quit else bool(self.emulator.status)

    def failure(self, messages: Collection[str]) -> MachineFailed | None:
        """Say so if the run tells nothing about the program."""
        if "no-room" in messages:
            return self.emulator.failure(
                "the guest had no room for its files: give it more with --memory"
            )
        if not self._supervisor.has_quit and self.emulator.status:
            return self.emulator.failure(self.emulator.death)
        return None

    def behaviour(
        self, messages: Collection[str], kept_bytes: int = KEPT_OUTPUT_BYTES
    ) -> Behaviour:
        emulator, supervisor = self.emulator, self._supervisor
        text = emulator.console.tail(console.KEPT_BYTES)
        losses = (NO_PORTS,) * ("no-ports" in messages)
        if lacked_memory := "no-memory" in messages or console.lacks_memory(text):
            killed = printable(", ".join(console.killed_for_memory(text)[:3]))
            losses += (
                f"the guest ran out of its {self._hardware.megabytes}M of memory"
                f"{killed and f', and Linux killed {killed}'}: give it more with --memory",
            )
        outcome = Outcome(
            timed_out=supervisor.timed_out or "timeout" in messages,
            losses=losses,
            panic=console.panic_in(text) or ("no message" if "panic" in messages else None),
            icount=supervisor.icount,
        )
        statuses = [each.removeprefix("exit/") for each in messages if each.startswith("exit/")]
        if statuses:
            outcome = replace(outcome, exit_status=int(statuses[-1]), panic=None, timed_out=False)
        elif signal := emulator.interrupted_by:
            outcome = replace(outcome, exit_status=128 + signal, signal=signal)
        streams = (emulator.out, emulator.errors)
        digest = "".join(each.digest() for each in streams)
        stdout, stderr = (each.tail(kept_bytes) for each in streams)
        icount = supervisor.icount if self._hardware.cpus == 1 else None
        return Behaviour(outcome, digest, stdout, stderr, text, icount, lacked_memory)


def run_untraced(
    guest: Guest,
    timeout: float | None,
    remark: Remark,
    given_up: Event,
    counts: bool = False,
    kept_bytes: int = KEPT_OUTPUT_BYTES,
) -> Behaviour:
    """It executes the same instructions as a traced run. If it `counts` them, it takes longer."""
    messages: dict[str, None] = {}
    with ExitStack() as resources:
        drain = resources.enter_context(Drain())
        drain.system.pretends, drain.system.hurries = True, not counts

        def pump() -> int:
            messages.update(dict.fromkeys(messages_in(drain.notes())))
            return 0

        plugin = partial(drain.plugin_options, guest.qemu, guest.hardware.arch)
        run = GuestRun(guest, drain, plugin, resources, timeout=timeout, remark=remark)
        run.complete(pump, given_up.is_set, UNTRACED_NAP_MILLISECONDS)
        if run.emulator.interrupted_by:
            raise KeyboardInterrupt
        if failure := run.failure(messages):
            raise failure
        return run.behaviour(messages, kept_bytes)
