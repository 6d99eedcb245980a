"""A hunt from start to end: the search, then the traces of a failing and a passing seed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

from emutrace.base.errors import EmutraceError, ProgramNotFound, ProgramNotRunnable
from emutrace.base.output import Output
from emutrace.base.text import Remark
from emutrace.capture.output_names import OutputName
from emutrace.hunt.found import Hunt, HuntInterrupted
from emutrace.hunt.isolated import TrialRunner
from emutrace.hunt.isolated_hunt import IsolatedHunt
from emutrace.hunt.machine_hunt import MachineHunt
from emutrace.hunt.options import DEFAULT_TIMEOUT, HuntOptions
from emutrace.hunt.search import ClusterFailed, Trial, Workers, trials
from emutrace.vm import trace
from emutrace.vm.options import VmOptions
from emutrace.vm.stdin import Input

SEEDS_FOR_A_PASS = 12  # How many more to try, when the first seed of all fails.


def hunt(
    options: HuntOptions,
    remark: Remark,
    progress: Callable[[Trial], None] = lambda trial: None,
) -> Hunt:
    with ExitStack() as resources:
        name = OutputName(options.output_file(""), resources, remark, role=".bundle")
        options = replace(options, output=name.file(""), timeout=options.timeout or DEFAULT_TIMEOUT)
        bundle = resources.enter_context(Output(name.file(".bundle")))
        searching = ExitStack()
        kind, workers = _prepare(options, resources, searching, remark)
        found = kind.begun
        try:
            with searching:
                for trial in _search(workers, options):
                    found.trials.append(trial)
                    progress(trial)
            return kind.keep(found, bundle) if found.failures else found
        except KeyboardInterrupt:
            if found.trials:
                raise HuntInterrupted(found) from None
            raise


def dry_run(options: HuntOptions, remark: Remark) -> tuple[str, ...]:
    if not options.needs_machine:
        with suppress(EmutraceError), ExitStack() as resources:
            return TrialRunner(options, resources, remark).qemu_command.argv
    return trace.dry_run(VmOptions.of(options), remark)


def _prepare(
    options: HuntOptions, resources: ExitStack, searching: ExitStack, remark: Remark
) -> tuple[IsolatedHunt | MachineHunt, Workers]:
    """The workers last as long as `searching`."""
    stdin, obstacle = Input.open(options.stdin, options.timeout), None
    if not options.needs_machine:
        try:
            isolated = IsolatedHunt(options, stdin, resources, remark)
            return isolated, searching.enter_context(isolated.workers())
        except ClusterFailed:
            raise
        except EmutraceError as error:
            obstacle = error
    said = f"hunting in a VM, which is slower and finds less: {obstacle and obstacle.message}"
    is_programs = isinstance(obstacle, ProgramNotFound | ProgramNotRunnable)
    if obstacle and not is_programs:
        remark(said)
    machine = MachineHunt(options, stdin, resources, remark)
    if is_programs:  # The VM's busybox has it, or there would have been an error.
        remark(said)
    return machine, searching.enter_context(machine.workers())


def _search(workers: Workers, options: HuntOptions) -> Iterator[Trial]:
    verdicts = set()
    for count, trial in enumerate(trials(workers, options.seeds), 1):
        yield trial
        verdicts.add(trial.behaviour.has_failed)
        has_enough = len(verdicts) == 2 or (True in verdicts and count > SEEDS_FOR_A_PASS)
        if has_enough and not options.exhaustive:
            break
