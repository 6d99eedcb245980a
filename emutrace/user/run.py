"""Traces a Linux program and its children under user-mode QEMU."""

from contextlib import ExitStack, nullcontext
from pathlib import Path

from emutrace import symbols
from emutrace.analysis.recorded_run import Outcome
from emutrace.analysis.stacks import CRASH_SIGNALS
from emutrace.base.c import ScheduleVerdict
from emutrace.base.errors import EmutraceError
from emutrace.base.text import Remark
from emutrace.capture.child import Child, give_up, inherited_pipes
from emutrace.capture.secrecy import Secrecy
from emutrace.capture.session import RunResult, Session
from emutrace.user.execs import Execs
from emutrace.user.launcher import Launcher
from emutrace.user.launchers import open_launcher
from emutrace.user.naming.process_code import CodeOrigins
from emutrace.user.options import USUAL_LAUNCH, Launch, RecordOptions, RunOptions
from emutrace.user.processes import Processes
from emutrace.user.supervisor import ProgramSupervisor


def trace(options: RunOptions, remark: Remark, launch: Launch = USUAL_LAUNCH) -> RunResult:
    with ExitStack() as resources:
        run = launch.run
        launcher = (
            run.launcher if run else resources.enter_context(open_launcher(options, launch, remark))
        )
        session = Session(options, resources, remark, launch.heeds_requests)
        drain, recorder = session.drain, session.recorder
        origins = CodeOrigins(drain, session.block_table, session.modules, launcher.on_host)
        resources.callback(origins.close)
        execs = Execs(drain, launcher, resources, remark)
        processes = Processes(drain, execs, session.process_table, origins)
        if launch.keeps_inputs:
            from emutrace.user.inputs import KeptInputs

            processes.inputs = KeptInputs(session, options, launcher, origins.files, remark)
        if launch.plan:
            launch.plan.put_in(drain.schedule)
        if run:
            drain.outputs = run.outputs
        _prepare(session, options, launcher, launch, processes)
        command = execs.first_command()
        pipes = inherited_pipes() if launch.gives_up_pipes else []
        if run:
            run.start(drain, command, is_recorded=True)
        with nullcontext(run) if run else Child(command, launch.ignored_signals) as child:
            give_up(pipes)
            supervisor = ProgramSupervisor(child, processes, execs, session, remark)
            symbols.load_readers()  # We would only be waiting.
            supervisor.run(supervisor.pump, instead=supervisor.let_run)
            if not (session.code.block_rows or supervisor.timed_out or recorder.has_stopped):
                child.raise_if_interrupted()
                raise EmutraceError(
                    f"{launcher.qemu.path} ended before {launcher.program.spelled} ran one "
                    "instruction: see its message above, or run `emutrace doctor`"
                )
        if not run:
            processes.look_for_outsiders(is_last=True)
        session.generated = origins.name_generated_code(session.process_table)
        verdict = drain.schedule.verdict if launch.plan else None
        was_ended = supervisor.timed_out or verdict or child.ending[1] not in (None, *CRASH_SIGNALS)
        has_heard_all = not (was_ended or child.was_abandoned or recorder.has_stopped)
        untraced = tuple(execs.untraced(has_heard_all))
        if child.was_abandoned:
            untraced += ("children that outlived the program were left running, untraced",)
        unnamed = (*origins.files.losses(), *origins.mapped.losses())
        outsiders = processes.inputs.losses() if processes.inputs else ()
        outcome = Outcome(
            *child.ending,
            supervisor.timed_out or verdict == ScheduleVerdict.TIMED_OUT,
            deadlocked=verdict == ScheduleVerdict.DEADLOCKED,
            losses=(*untraced, *unnamed, *processes.shortfalls.losses, *outsiders),
            untraced=untraced,
            refused_by_qemu=processes.shortfalls.refused(session.code),
            qemu_faults=tuple(processes.shortfalls.faults),
        )
        return session.finish(outcome, processes.fatal_signals)


def record_program(
    options: RecordOptions, remark: Remark, launch: Launch = USUAL_LAUNCH
) -> RunResult:
    if options.seed is not None:
        from emutrace.user.schedule import Plan, coming_midnight

        plan = launch.plan or Plan(options.seed, coming_midnight())
        launch = launch._replace(seed=options.seed, plan=plan)
    return trace(options, remark, launch._replace(keeps_inputs=True, heeds_requests=False))


def _prepare(
    session: Session, options: RunOptions, launcher: Launcher, launch: Launch, processes: Processes
) -> None:
    secrets, sizes = (kept.secrets, kept.sizes) if (kept := processes.inputs) else ({}, {})
    if options.paused:
        session.recorder.pause()
    # The guest may remove our working folder before these are looked at.
    folders = (Path("/proc/self/cwd"), options.output_file(".emutrace").absolute().parent)
    session.keep_out(Secrecy({**secrets, **options.added_variables()}, folders))
    session.drain.access_rules = session.drain.access_rules._replace(user_cpu=launcher.chosen_cpu)
    arch = launcher.program.arch
    session.write_head(
        mode="user",
        arch=arch.name,
        command=launcher.program.shown_argv,
        qemu=launcher.qemu.version,
        cpu=launcher.cpu_for(arch) or launcher.chosen_cpu,
        replayable=launch.keeps_inputs,
        seed=launch.plan and launch.plan.seed,
        withheld=sizes,
    )
