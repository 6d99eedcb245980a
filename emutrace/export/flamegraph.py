"""A flame graph of instructions, as an SVG that a browser can zoom and search."""

import zlib

from emutrace.export.flame_svg import Flame, flame_svg
from emutrace.export.job import Job
from emutrace.export.stack_tree import FramePosition, stack_tree
from emutrace.export.timeline import Exported

GREY = "hsl(0 0% 85%)"
HUES = {"user": (15, 40), "kernel": (185, 35), "firmware": (265, 25)}  # The first, and how many.


def export(job: Job) -> Exported:
    tree, modules = stack_tree(job), job.reader.code.modules
    whole = sum(node.total for node in tree.nodes if node.parent is None)
    root = Flame("all", whole, GREY, f"all: {whole:,} instructions")
    flames: list[Flame] = []
    for node in tree.nodes:
        place = node.place
        details = f"{node.total:,} instructions ({node.total / whole:.2%})"
        if place.module is not None:
            details += f", {node.own:,} its own, {node.calls:,} calls, {modules[place.module].name}"
        flames.append(Flame(place.name, node.total, _colour(place), f"{place.name}: {details}"))
        (root if node.parent is None else flames[node.parent]).children.append(flames[-1])
    job.write_text([flame_svg(root, job.title)])
    return tree.exported


def _colour(place: FramePosition) -> str:
    """A function keeps its colour from one graph to the next."""
    if place.space not in HUES:
        return GREY
    first, count = HUES[place.space]
    shade, hue = divmod(zlib.crc32(place.name.encode()), count)
    return f"hsl({first + hue} 85% {66 + shade % 12}%)"
