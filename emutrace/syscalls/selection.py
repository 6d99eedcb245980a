"""Filters such as "openat,read", "%network" and "!%memory"."""

from collections.abc import Iterable
from difflib import get_close_matches

from emutrace.arch import Arch
from emutrace.base.errors import EmutraceError
from emutrace.syscalls.signatures import Catalog
from emutrace.syscalls.tables import names, rows

CLASS_OF_KIND = {"path": "file", "fd": "desc", "dirfd": "desc", "fds": "desc"}


def select(arch: Arch, expression: str, others: Iterable[Arch] = ()) -> frozenset[int]:
    """Find the syscalls that a comma-separated list of names, %classes and numbers stands for.

    A leading "!" gives all the rest. A name may be one that only `others` have.
    """
    known = _terms(arch)
    listed = expression.strip()
    chosen: set[int] = set()
    for term in map(str.strip, listed.removeprefix("!").split(",")):
        if term in known:
            chosen |= known[term]
        elif term.isdecimal() and len(term) < 20:
            chosen.add(int(term))
        elif not any(term in names(each).values() for each in others):
            raise EmutraceError(_complaint(arch, term, known))
    return frozenset(known["all"] - chosen if listed.startswith("!") else chosen)


def _terms(arch: Arch) -> dict[str, set[int]]:
    catalog = Catalog(arch)
    terms = {"all": set(names(arch))}
    for number, name in names(arch).items():
        terms[name] = {number}
        classes = set(catalog.classes(name))
        for signature in catalog.signatures(name).values():
            types = [signature.result, *(each.type for each in signature.parameters)]
            classes |= {CLASS_OF_KIND[each.kind] for each in types if each.kind in CLASS_OF_KIND}
        for each in classes:
            terms.setdefault(f"%{each}", set()).add(number)
    return terms


def _complaint(arch: Arch, term: str, known: dict[str, set[int]]) -> str:
    classes = ", ".join(sorted(each for each in known if each.startswith("%")))
    if term.startswith("%"):
        return f"unknown syscall class {term!r}: choose from {classes}"
    elsewhere = any(row[0] == term for row in rows("numbers")[1:])
    problem = f"{arch.name} has no syscall {term!r}" if elsewhere else f"unknown syscall {term!r}"
    if near := get_close_matches(term.lower(), known):
        return f"{problem}: did you mean {' or '.join(near)}?"
    return f"{problem}: give names such as openat, or classes from {classes}"
