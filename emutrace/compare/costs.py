"""What each function of the source cost in each run, and what kind of instructions ran."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emutrace.analysis.names.function_names import routine_name
from emutrace.analysis.names.runtime import LOADER, is_runtime
from emutrace.arch.kinds import InstructionClass
from emutrace.base.c import BlockFlag
from emutrace.compare.effects import effect_of
from emutrace.compare.identity import is_part
from emutrace.compare.own_code import OwnCode
from emutrace.compare.survey import RunPaths

LOADER_ROW = "(dynamic loader)"
MIX = {
    "branches": InstructionClass.BRANCH,
    "loads": InstructionClass.LOAD,
    "stores": InstructionClass.STORE,
    "vector": InstructionClass.VECTOR,
    "atomic": InstructionClass.ATOMIC,
}


@dataclass
class Cost:
    calls: int = 0
    self: int = 0
    total: int = 0
    inlined: bool = False  # Inlined copies count in `self` and `total`, but are no calls.


@dataclass(frozen=True)
class FunctionRow:
    """`change` and `ratio` are of `self`, from the first side to the one that differs most."""

    name: str
    module: str
    space: str
    sides: tuple[Cost, ...]
    change: int
    ratio: float | None


def fold_unmatched(sides: Sequence[OwnCode]) -> None:
    """Give one row to a loader, and one to a library's internals if a side has no names for them,
    unless all sides have that very build. They would match nothing, and crowd out what does."""
    shared = set.intersection(*({each.build_id for each in own.code.modules} for own in sides))
    foreign = [
        (own, function, module)
        for own in sides
        for function, (index, _, _) in enumerate(own.code.functions)
        if (module := own.code.modules[index]).build_id not in shared and index not in own.modules
    ]
    stripped = {module for own, n, module in foreign if not own.code.functions[n].name}
    exported = {own.names[n] for own, n, module in foreign if module in stripped}
    runtimes = {each.name for each in stripped if each.space == "user" and is_runtime(each)}
    for own in sides:
        own.row_names = list(own.names)
    for own, function, module in foreign:
        name = routine_name(own.names[function])
        is_internal = module.name in runtimes and name not in exported and not effect_of(name)
        if LOADER.match(module.name):
            name = LOADER_ROW
        elif is_internal or not own.code.functions[function].name:
            name = f"(the rest of {module.name})"
        own.row_names[function] = name


def function_rows(surveys: Sequence[RunPaths]) -> list[FunctionRow]:
    """The largest changes come first."""
    first = surveys[0].own
    is_one_build = all(first.is_same_build(each.own) for each in surveys[1:])
    called = set() if is_one_build else set[str]().union(*(each.own.called for each in surveys))
    tables = [_costs(survey, called) for survey in surveys]
    modules = {
        (name, own.code.space(function)): own.code.module_name(function)
        for own in reversed([each.own for each in surveys])
        for function, name in enumerate(own.row_names)
    }
    rows = []
    for key in dict.fromkeys(key for table in tables for key in table):
        sides = tuple(table.get(key, Cost()) for table in tables)
        change = max((each.self - sides[0].self for each in sides), key=abs)
        ratio = 1 + change / sides[0].self if sides[0].self else None
        rows.append(FunctionRow(key[0], modules[key], key[1], sides, change, ratio))
    return sorted(rows, key=lambda row: (-abs(row.change), -row.sides[0].self, row.name))


def _costs(survey: RunPaths, called: set[str]) -> dict[tuple[str, str], Cost]:
    own, rows = survey.own, survey.functions
    costs = defaultdict[tuple[str, str], Cost](Cost)
    for function in np.flatnonzero(rows["total"] | rows["calls"]).tolist():
        costs[own.row_names[function], own.code.space(function)] = Cost(
            *rows[function].tolist()[:3]
        )

    parts = [n for n, each in enumerate(own.code.functions) if is_part(each.name or "")]
    is_entry = np.isin(own.blocks["function"], parts) & own.has_flag(BlockFlag.ENTRY)
    entries = defaultdict[tuple[str, str], int](int)
    for block in np.flatnonzero(is_entry).tolist():
        function = own.blocks["function"][block]
        entries[own.row_names[function], own.code.space(function)] += survey.counts[
            own.firsts[block]
        ]
    for key, count in entries.items():  # A call of the head and then of the part is one call.
        costs[key].calls = min(costs[key].calls, int(max(costs[key].calls - count, count)))

    if called & own.inlined:
        _move_inlined(survey, called, costs)
    return costs


def _move_inlined(survey: RunPaths, called: set[str], costs: dict[tuple[str, str], Cost]) -> None:
    """Where this build inlined a function that some build calls, give it back its instructions."""
    own, size = survey.own, len(survey.own.positions)
    ran, beneath = np.zeros(size, np.int64), np.zeros(size, np.int64)
    np.add.at(ran, own.position_ids, survey.counts)
    np.add.at(beneath, own.position_ids[own.lasts], survey.site_totals)
    spaces = {
        own.names[f]: own.code.space(f) for f in set(own.blocks["function"][own.is_own].tolist())
    }
    for position, count, more in zip(own.positions, ran.tolist(), beneath.tolist(), strict=True):
        inner = [each.function for each in position.levels[1:] if each.function in called]
        host = position.levels[0].function if inner else ""
        if count and (host, space := spaces.get(host, "")) in costs:
            costs[host, space].self -= count
            costs[inner[-1], space].self += count
            for name in set(inner) - {host}:
                costs[name, space].total += count + more
                costs[name, space].inlined = True


@dataclass(frozen=True)
class CodeFacts:
    mix: dict[str, int]  # An instruction may be of several kinds, or of none.
    code_bytes: int  # Of all instructions that ran, each once.
    own_code_bytes: int


def code_facts(survey: RunPaths) -> CodeFacts:
    own = survey.own
    ran = np.flatnonzero(survey.counts)
    owners = own.block_of[ran]
    places = own.block_modules[owners] << np.uint64(48) ^ own.addresses[ran]
    _, firsts, copies = np.unique(places, return_index=True, return_inverse=True)
    kinds = own.kinds(ran[firsts])[copies]
    mix = {name: int(survey.counts[ran][kinds & kind != 0].sum()) for name, kind in MIX.items()}
    sizes = own.lengths(ran[firsts])
    return CodeFacts(mix, int(sizes.sum()), int(sizes[own.is_own[owners[firsts]]].sum()))
