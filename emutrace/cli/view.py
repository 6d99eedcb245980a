"""emutrace view"""

import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import Any

import click

from emutrace.cli import options, reading
from emutrace.cli.render.text import export_notes, remark
from emutrace.export import viewer
from emutrace.recording import Recording


@click.command()
@options.recording
@options.of(Recording.export, "start", "end", "max_slices", "clock")
@reading.symbols
@click.option("--browser/--no-browser", default=True, help="Open the page, or only print its URL.")
@click.option("--ui", default=viewer.UI, show_default=True, metavar="URL", help="Perfetto's UI.")
def command(path: Path, browser: bool, ui: str, symbols: tuple[str, ...], **choices: Any) -> None:
    """Open a recording, or a .pftrace file, in Perfetto's UI.

    The page reads the trace from this machine; nothing is uploaded.
    """
    is_whole = choices == {"start": None, "end": None, "max_slices": None, "clock": "instructions"}
    with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
        is_export = path.name.endswith((".pftrace", ".pftrace.old")) and path.is_file()
        is_ready = is_whole and not symbols and is_export
        trace = path if is_ready else Path(folder, "trace.pftrace")
        with viewer.TraceServer(trace, f"{path.stem}.pftrace", ui) as server:
            if not is_ready:
                with reading.opened(path, "Exporting", symbols) as recording:
                    exported = recording.export(trace, **choices)
                for note in export_notes(exported, recording):
                    remark(note)
            click.echo(server.url)
            port = viewer.PORT
            remark(f"waiting for a browser to open that (over ssh, add -L {port}:127.0.0.1:{port})")
            if browser:  # Some browsers only return when they are closed.
                threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
            server.serve_once()
