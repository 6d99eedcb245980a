"""A comparison as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from emutrace.analysis.profile import call_tree
from emutrace.analysis.recorded_run import RecordedRun
from emutrace.base.output import Output
from emutrace.base.text import printable
from emutrace.compare import wording
from emutrace.compare.flames import MAX_DEPTH, MIN_PERCENT, call_paths, differential
from emutrace.compare.result import Comparison
from emutrace.export.flame_svg import flame_svg

MOST_ROWS, MOST_FRAMES, MOST_OUTPUT = 2000, 60, 4000


def write_page(recordings: Sequence[RecordedRun], comparison: Comparison, path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("emutrace.compare", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["count"] = "{:,}".format
    rows = comparison.functions[:MOST_ROWS]
    page = environment.get_template("page.html").render(
        comparison=comparison,
        runs=comparison.runs,
        rows=rows,
        largest=max((side.self for row in rows for side in row.sides), default=0),
        graphs=_graphs(recordings, comparison),
        wording=wording,
        most_frames=MOST_FRAMES,
        most_output=MOST_OUTPUT,
    )
    with Output(path) as output:
        output.write(page.encode())
        output.publish()


def _graphs(recordings: Sequence[RecordedRun], comparison: Comparison) -> list[tuple[str, Markup]]:
    trees = (call_tree(each.reader, MIN_PERCENT, MAX_DEPTH, each.progress) for each in recordings)
    first, *others = (call_paths(each, comparison.functions) for each in trees)
    graphs = []
    for run, tree in zip(comparison.runs[1:], others, strict=True):
        for as_before, wide in ((False, run.label), (True, "A")):
            title = f"From A to {run.label}, as wide as {wide}"
            flame = differential("all", first, tree, as_before)
            graphs.append((title, Markup(flame_svg(flame, ""))))  # It escapes its own text.
    return graphs
