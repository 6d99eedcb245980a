"""Works out what each instruction that ran means for the order of threads: see sites.h."""

import re

import numpy as np
from numpy.typing import NDArray

from emutrace import arch
from emutrace.analysis.races.roles import go_modules
from emutrace.arch.kinds import matches_of
from emutrace.base import c
from emutrace.base.c import SiteFlag as Site
from emutrace.engine.observers.locks import Sites
from emutrace.format.code import Code
from emutrace.format.reader import RecordingReader
from emutrace.format.sources import SourceTable

# Where libstdc++, libc++, Rust and CPython have their atomic loads and stores.
ATOMIC_SOURCE = re.compile(
    r"/(bits/atomic_base\.h|c\+\+/[^/]+/atomic|__atomic/[\w/]+\.h|sync/atomic\.rs|pyatomic\w*\.h)$"
)
FENCE_REACH = 4  # The bytes that a compiler may put between an atomic access and its fence.

Numbers = NDArray[np.int64]


def sites_of(reader: RecordingReader) -> Sites:
    code = reader.code
    blocks, (addresses, firsts) = code.blocks(), code.instruction_addresses()
    owners = np.repeat(np.arange(len(blocks)), blocks["instructions"])
    modules, biases = (each[owners] for each in code.block_placements())
    lengths, flags = _decode(code)
    linked = addresses - biases
    # Blocks are cut anywhere, so neighbours are found by their addresses.
    places = (linked ^ modules << np.uint64(48)).view(np.int64)
    _mark_fenced(flags, places, places + lengths)
    for module, table in reader.sources.items():
        own = np.flatnonzero(modules == module)
        flags[own[_in_atomic_source(table, linked[own])]] |= Site.ATOMIC_LOAD | Site.ATOMIC_STORE
    flags[np.isin(modules, [*go_modules(code)])] |= Site.PLAIN_STORE
    sites, summaries = (
        np.zeros(len(flags), c.SiteKind.dtype),
        np.zeros(len(blocks), c.BlockSites.dtype),
    )
    sites["stretch"] = np.searchsorted(np.unique(places[flags & Site.BRANCHES != 0]), places)
    sites["flags"], summaries["first"] = flags, firsts
    summaries["flags"] = np.bitwise_or.reduceat(flags, firsts) if len(blocks) else 0
    return Sites(sites, summaries)


def _decode(code: Code) -> tuple[Numbers, Numbers]:
    """Give each instruction's length, and the flags that follow from its bytes."""
    modules = code.block_placements()[0].tolist()
    groups: dict[tuple[str, int], tuple[list[int], list[bytes]]] = {}
    lengths = bytearray()
    for block, number in enumerate(code.instruction_sets(code.blocks()).tolist()):
        places, instructions = groups.setdefault(
            (code.modules[modules[block]].arch, number), ([], [])
        )
        _, own, raw = code.block_code(block)
        places += range(len(lengths), len(lengths) + len(own))
        lengths += own
        for length in own:
            instructions.append(raw[:length])
            raw = raw[length:]
    flags = np.zeros(len(lengths), np.int64)
    for (name, number), (places, instructions) in groups.items():
        guest = arch.by_name(name)
        *patterns, is_kept = guest.ordering
        chosen = guest.instruction_sets[number]
        flags[places] = matches_of(
            chosen, (*map(str, patterns), chosen.classes.branch), instructions
        )
        flags[places] |= Site.KEEPS_ORDER if is_kept else 0
    return np.array(lengths, np.int64), flags


def _mark_fenced(flags: Numbers, starts: Numbers, ends: Numbers) -> None:
    """Where loads and stores have no atomic form, a compiler puts a fence beside a plain one."""
    acquiring = starts[flags & Site.ACQUIRE_FENCE != 0]
    releasing = ends[flags & Site.RELEASE_FENCE != 0]
    gaps, is_kept = np.arange(FENCE_REACH + 1)[:, None], flags & Site.KEEPS_ORDER != 0
    flags[np.isin(ends, acquiring - gaps) & ~is_kept] |= Site.ATOMIC_LOAD
    flags[np.isin(starts, releasing + gaps) & ~is_kept] |= Site.ATOMIC_STORE
    flags[np.isin(ends, acquiring) & is_kept] |= Site.ATOMIC_STORE


def _in_atomic_source(table: SourceTable, addresses: NDArray[np.uint64]) -> NDArray[np.bool_]:
    files = {n for n, text in enumerate(table.strings) if ATOMIC_SOURCE.search(text or "")}
    by_chain = np.array([bool(each) and each[-2] in files for each in table.chains], bool)
    by_run = np.append(False, by_chain[table.chain_ids])
    return np.asarray(by_run[np.searchsorted(table.starts, addresses, "right")])
