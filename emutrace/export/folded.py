"""Folded stacks, as flamegraph.pl reads them: `program;outer;inner COUNT` on each line."""

import re
from collections import Counter

from emutrace.export.job import Job
from emutrace.export.stack_tree import FramePosition, stack_tree
from emutrace.export.timeline import Exported

KERNEL_MARK = "_[k]"  # By which flame graph tools colour a kernel's frames.
# They would take a number at a name's end for the first count of a differential graph.
LIKE_A_COUNT = re.compile(r" (?=[0-9]+(\.[0-9]*)?$)")


def export(job: Job) -> Exported:
    tree = stack_tree(job)
    paths: list[str] = []
    counts = Counter[str]()
    for node in tree.nodes:
        above = "" if node.parent is None else f"{paths[node.parent]};"
        paths.append(above + _spell(node.place))
        counts[paths[-1]] += node.own
    job.write_text(f"{path} {count}\n" for path, count in sorted(counts.items()) if count)
    return tree.exported


def _spell(place: FramePosition) -> str:
    mark = KERNEL_MARK if place.space == "kernel" else ""
    return LIKE_A_COUNT.sub("_", place.name.replace(";", ":")) + mark
