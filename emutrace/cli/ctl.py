"""emutrace ctl"""

import click

from emutrace.capture.options import OutputOptions
from emutrace.capture.session import RunResult
from emutrace.cli import options
from emutrace.cli.render import run_summary
from emutrace.cli.render.text import plural, print_json
from emutrace.export.write import export_run
from emutrace.vm import control
from emutrace.vm.tracer import complete_snapshot


@click.command()
@click.option(
    "-o", "--output", default="trace", metavar="NAME", help="The run's own -o. [default: trace]"
)
@options.as_json
@click.argument("verb", type=click.Choice(["start", "stop", "snapshot", "status"]))
def command(output: str, as_json: bool, verb: str) -> None:
    """Steer a running `emutrace vm` or `emutrace qemu`.

    `start` and `stop` turn tracing on and off, and `status` tells which it is. `snapshot` saves
    the trace so far as NAME.1.emutrace and NAME.1.pftrace, and so on.
    """
    answer = control.send(OutputOptions(output=output).output_file(".emutrace"), verb)
    state = f"tracing is {'on' if answer['tracing'] else 'off'}"
    lines = [f"{state}; {plural(answer['instructions'], 'instruction')} so far"]
    if verb in ("start", "stop") and answer["tracing"] != (verb == "start"):
        lines.append(f"it will {verb} when the guest next runs")
    if verb == "snapshot":
        recording = complete_snapshot(answer["recording"])
        trace = recording.path.with_suffix(".pftrace")
        exported = export_run(recording, trace)
        lines += run_summary.written(
            RunResult(recording, trace, exported, trace_size=trace.stat().st_size)
        )
        answer["trace"] = str(trace)
    if as_json:
        print_json(answer)
    else:
        click.echo("\n".join(lines))
