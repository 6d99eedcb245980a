"""emutrace replay"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from emutrace.cli import options, reading, running
from emutrace.cli.render.text import remark
from emutrace.format.chunks import is_bundle
from emutrace.replay.gdb.launch import serve_on_port
from emutrace.replay.gdb.port import listen
from emutrace.replay.kinds import replayer_of, sparing
from emutrace.replay.options import BundleOptions, ReplayOptions
from emutrace.replay.replayer import ReplayDiffers


@click.command(epilog=options.TIME_HELP)
@click.argument("bundle", metavar="REC", type=click.Path(path_type=Path, readable=False))
@options.of(ReplayOptions)
@click.option(
    "--gdb",
    "port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Then serve it to gdb or an editor, which connects to this port as your user.",
)
@options.quiet
def command(bundle: Path, port: int | None, quiet: bool, **given: Any) -> int:
    """Execute what `record` or `hunt` recorded again, check it, and record it anew.

    --from and --to choose what the new recording holds. If that would replace REC, it is called
    NAME.replay. The exit status is the program's, or 125 if the run was not the same.
    """
    chosen = sparing(bundle, ReplayOptions(**given))
    with ExitStack() as resources:
        listener = resources.enter_context(listen(port)) if port else None
        status = (_replay_bundle if is_bundle(bundle) else _replay)(bundle, chosen, quiet)
        if listener:
            replayer = replayer_of(reading.open_recording(bundle, chosen.qemu), remark, chosen.qemu)
            is_machine = replayer.recording.reader.head["mode"] == "system"
            at = (chosen.start or 0) if is_machine else chosen.start
            with replayer.debuggee(at, None) as debuggee:
                serve_on_port(listener, debuggee, remark)
        return status


def _replay(path: Path, chosen: ReplayOptions, quiet: bool) -> int:
    recording = reading.open_recording(path)
    replayer = replayer_of(recording, remark, chosen.qemu)
    again = replayer.execute(chosen, recording.window(chosen.start, chosen.end))
    status = running.conclude(None, again.result, quiet or bool(again.difference))
    again.checked()
    if not quiet:
        where = "its end" if recording.reaches_end else "where it is cut off"
        if recording.outcome.stopped_at:
            where = "where it was stopped; later output is not shown"
        remark(f"the same instructions as in {path}, to {where}")
    has_ended = recording.reaches_end or again.result.recording.outcome.exit_status is not None
    return status if has_ended else 0


def _replay_bundle(path: Path, chosen: ReplayOptions, quiet: bool) -> int:
    from emutrace.replay.rerun import difference_of, replay, unbundle

    with ExitStack() as resources:
        opened = unbundle(path, chosen.qemu, resources)
        again = replay(opened, BundleOptions.of(chosen, bundle=path), remark)
    status = running.conclude(None, again.result, quiet)
    if difference := difference_of(again, opened):
        raise ReplayDiffers(difference)
    if not quiet:
        checked, expected = again.result.recording.fingerprint, opened.manifest.expected
        same = "ending and output" if expected and expected.behaviour.digest else "ending"
        remark(f"the same {same} as in the bundle; fingerprint {checked}")
    return status
