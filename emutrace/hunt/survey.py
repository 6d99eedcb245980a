"""What a few trials with fixed seeds show of a program, and how later seeds aim by it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emutrace.base import c
from emutrace.user.schedule import Plan

SEEDS = range(2**62, 2**62 + 6)


class Aim(NamedTuple):
    held: int
    awaited: int = 0


@dataclass(frozen=True)
class Survey:
    learned: bytes | None = None  # By key: the flags of enum learned.
    sites: frozenset[tuple[int, int, bool]] = frozenset()  # As struct surveyed_site.
    pairs: frozenset[int] = frozenset()
    accesses: int = 0
    aims: tuple[tuple[Aim, ...], ...] = ()  # Seeds take turns among these lists, and within each.

    @property
    def is_enough(self) -> bool:
        return self.accesses >= c.SURVEYED_ACCESSES

    def adding(self, found: "c.Survey") -> "Survey":
        learned = np.frombuffer(bytes(found.learned), np.uint8)
        if self.learned:
            learned = learned | np.frombuffer(self.learned, np.uint8)
        rows = np.frombuffer(bytes(found.sites), np.uint32).reshape(c.SURVEY_ROWS, -1)
        sites = {(key, site, bool(minor)) for key, site, minor in rows[rows[:, 1] != 0].tolist()}
        pairs = np.frombuffer(bytes(found.pairs), np.uint64)
        known = Survey(
            learned.tobytes(),
            self.sites | sites,
            self.pairs | set(pairs[pairs != 0].tolist()),
            self.accesses + found.accesses,
        )
        return replace(known, aims=known._aims())

    def guide(self, plan: Plan) -> Plan:
        """Every other seed is aimed."""
        plan = plan._replace(learned=self.learned)
        if plan.seed % 2 == 0 or not self.aims:
            return plan
        count, which = divmod(plan.seed // 2, len(self.aims))
        aim = self.aims[which][count % len(self.aims[which])]
        return plan._replace(held=aim.held, awaited=aim.awaited)

    def _aims(self) -> tuple[tuple[Aim, ...], ...]:
        """Keys are hashes, so their order is as good as any. A library's own sites come last."""
        assert self.learned
        shared = (each for each in self.sites if self.learned[each[0]] & c.Learned.SHARED)
        ranked = sorted((is_minor, site) for _, site, is_minor in shared)
        sites = tuple(Aim(site) for _, site in ranked)
        major = sites[: sum(not is_minor for is_minor, _ in ranked)]
        keys = (divmod(each, 1 << 32) for each in self.pairs)
        pairs = tuple(sorted({Aim(*each[::step]) for each in keys for step in (1, -1)}, key=hash))
        return tuple(filter(None, (major, pairs, major, sites[len(major) :])))
