"""Fuzzers for what reads untrusted bytes. `make fuzz` runs them, under ASan and UBSan.

Each module of `targets` has `seeds(folder)`, and `check(data)`, which raises if the product
misbehaves. It names the Python modules whose coverage guides the search in `WATCHED`, and may have
a `mutate(data, dice)` that knows its format. Seeds that differ from run to run, as real recordings
do, come from `live_seeds(folder)` instead.
"""

from importlib import import_module

TARGETS = (
    "container",
    "recording",
    "comparison",
    "codec",
    "engine",
    "ring",
    "notes",
    "replay",
    "bundle",
    "baseline",
    "btf",
    "kallsyms",
    "kernel",
)


def target_named(name):
    return import_module(f"{__name__}.targets.{name}")
