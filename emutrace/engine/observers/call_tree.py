"""All stacks merged into one tree. A function that calls itself directly stays one node."""

from collections.abc import Mapping

import numpy as np

from emutrace.base import c
from emutrace.engine.engine import Engine, Observer, Rows

TREE_NODES = 1 << 21
NODE = np.dtype([(name, "i8") for name in ("calls", "self", "total", "parent", "function")])


class CallTree(Observer["c.CallTree"]):
    def __init__(
        self, engine: Engine, labels: Mapping[int, int] | None = None, most_nodes: int = TREE_NODES
    ) -> None:
        """`labels` hangs the stacks of process images under nodes with those for a function."""
        state = c.CallTree(most_nodes, engine.claim_frame_word())
        super().__init__(engine, c.observe_call_tree, state)
        self._roots = [c.call_tree_add_root(state, *each) for each in (labels or {}).items()]

    def nodes(self) -> Rows:
        """Give the rows of NODE, once the engine has finished. Row 0 is the root. Paths past the
        size limit end in a node whose function is NO_FUNCTION."""
        rows = self.state.nodes.peek()
        nodes = np.zeros(max(len(rows), 1), NODE)
        for name in ("calls", "total", "parent", "function"):
            nodes[name][1:] = rows[name][1:]
        totals, parents, beneath = nodes["total"], nodes["parent"], np.zeros(len(nodes), np.int64)
        np.add.at(beneath, parents, totals)
        totals[self._roots] = beneath[self._roots]  # These have no frames.
        totals[0] = beneath[0] = totals[parents == 0].sum()
        nodes["self"] = totals - beneath
        return nodes
