"""Hands a bundle's run to gdb.

Going backwards is QEMU's own: it logs the run once, and then gets to any earlier instruction by
loading a snapshot and following the log. It does that for one vCPU only.
"""

CLUSTER_BITS = 16
