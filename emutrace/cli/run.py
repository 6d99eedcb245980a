"""emutrace run"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from emutrace.base.text import Remark
from emutrace.capture.command import Environment
from emutrace.capture.session import RunResult
from emutrace.cli import options, running
from emutrace.cli.render.text import quoted, remark
from emutrace.user.launchers import open_launcher
from emutrace.user.options import Launch, RunOptions
from emutrace.user.run import trace

Chosen = TypeVar("Chosen", bound=RunOptions)

IGNORED = "EMUTRACE_IGNORED_SIGNALS"  # From the launcher, which looks before Python starts.
LAUNCHERS_OWN = (f"{IGNORED}=", "EMUTRACE_DEFERRED_SIGNALS=")


class RunCommand(click.Command):
    def for_machines(self) -> click.Command:
        from emutrace.cli import vm

        return vm.command

    def make_context(
        self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any
    ) -> click.Context:
        """With --system it is another command, whose own options may come first."""
        if "--system" in args:
            other = self.for_machines()
            lenient = other.make_context(info_name, [*args], parent, resilient_parsing=True)
            if lenient.params.get("system"):
                return other.make_context(info_name, args, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=RunCommand, context_settings=running.SETTINGS)
@options.of(RunOptions)
@click.option("--system", is_flag=True, expose_value=False, help="The same as `emutrace vm`.")
@options.quiet
@options.dry_run
@options.program
def command(quiet: bool, dry_run: bool, **given: Any) -> int:
    """Trace a Linux program and its children.

    Options come before PROGRAM; all that follows is the program's. The exit status is the
    program's too, or 124 after --timeout and 125 if emutrace itself fails.
    """
    return run_program(trace, RunOptions, quiet, dry_run, given)


def run_program(
    how: Callable[[Chosen, Remark, Launch], RunResult],
    kind: type[Chosen],
    quiet: bool,
    dry_run: bool,
    given: Mapping[str, Any],
) -> int:
    running.require_program(given)
    chosen = kind(**given, environment=original_environment())
    ignored = [int(each) for each in os.environ.get(IGNORED, "").split()]
    launch = Launch(ignored_signals=ignored, gives_up_pipes=True)
    if dry_run:
        with open_launcher(chosen, launch, remark) as launcher:
            click.echo(quoted(*launcher.first_command({"arena": "ID", "guest": "0"}).argv))
        return 0
    return running.conclude(running.name_of(chosen), how(chosen, remark, launch), quiet)


def original_environment() -> Environment:
    """Python and we have both added to os.environ, and the guest must not see that."""
    variables = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    return Environment(each for each in variables[:-1] if not each.startswith(LAUNCHERS_OWN))
