"""Draws any weighted tree as a flame graph: one SVG that needs no other file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from importlib.resources import files

from emutrace.base.text import printable

ROW, HEAD, FOOT = 18, 40, 28  # In pixels.
NARROWEST = 1 / 20_000  # Of the whole. A zoom can still make use of much less than a pixel.


@dataclass
class Flame:
    """`weight` includes the children's. All text may be untrusted."""

    name: str
    weight: int
    colour: str  # As CSS spells it.
    details: str  # Shown under the pointer.
    children: list["Flame"] = field(default_factory=list)


@dataclass(frozen=True)
class Box:
    flame: Flame
    depth: int
    left: float  # These two are fractions of the root's weight.
    width: float


def lay_out(root: Flame, narrowest: float = NARROWEST) -> Iterator[Box]:
    """Give each box before its children, and siblings by name."""
    whole, waiting = root.weight or 1, [(root, 0, 0)]
    while waiting:
        flame, depth, left = waiting.pop()
        yield Box(flame, depth, left / whole, flame.weight / whole)
        placed = []
        for child in sorted(flame.children, key=lambda each: each.name):
            if child.weight and child.weight >= narrowest * whole:
                placed.append((child, depth + 1, left))
            left += child.weight
        waiting += reversed(placed)


def flame_svg(root: Flame, title: str, narrowest: float = NARROWEST) -> str:
    """The root is on top. The result works as a file, and inside an HTML page."""
    boxes = list(lay_out(root, narrowest))
    height = HEAD + ROW * (1 + max(box.depth for box in boxes)) + FOOT
    style, script = (
        files(__package__).joinpath(f"flame_svg.{ending}").read_text() for ending in ("css", "js")
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="flames" width="100%" height="{height}">',
        f"<style>{style}</style>",
        '<rect class="paper" width="100%" height="100%"/>',
        f'<text class="title" x="8" y="17">{_text(title)}</text>',
        '<text class="status" x="8" y="33">Click a frame to zoom in, and the top one to zoom out.'
        "</text>",
        '<text class="search" x="100%" dx="-8" y="17">Search</text>',
        *map(_draw, boxes),
        f"<script><![CDATA[{script}]]></script>",
        "</svg>\n",
    ]
    return "\n".join(lines)


def _draw(box: Box) -> str:
    """An inner <svg> cuts its label to fit, at any width of the window."""
    flame = box.flame
    place = f'x="{100 * box.left:.6f}%" y="{HEAD + ROW * box.depth}" width="{100 * box.width:.6f}%"'
    return (
        f'<svg class="frame" {place} height="{ROW - 1}"><title>{_text(flame.details)}</title>'
        f'<rect width="100%" height="100%" fill="{_text(flame.colour)}"/>'
        f'<text x="4" y="13">{_text(flame.name)}</text></svg>'
    )


def _text(text: str) -> str:
    return escape(printable(text))  # XML has no way to spell most control characters.
