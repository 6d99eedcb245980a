"""docs/python.md, the annotations and the commands describe one API."""

import dataclasses
import inspect
import re
import typing

import emutrace
from emutrace import results
from emutrace.analysis.calls import CALL
from emutrace.analysis.memory.access_batches import ACCESS
from tests.support import CHECKOUT

PAGE = (CHECKOUT / "docs/python.md").read_text()
TABLES = {
    head.split(" | ")[0].removeprefix("| "): [row[2:-1].split(" |") for row in rows]
    for head, _, *rows in (each.splitlines() for each in re.findall(r"(?:^\|.*\n)+", PAGE, re.M))
}
INTERNAL = {"reader", "symbols", "places", "window", "reaches_end", "holds_all"}
INTERNAL |= {"final_stacks", "require_accesses", "moment", "withheld", "how_to_record"}
INTERNAL_FIELDS = {"_", "lacked_memory", "trace_size", "previous", "inodes_read"}


def quoted(cell):
    return set(re.findall(r"`([^`]+)`", cell))


def listed(table):
    return {name for row in TABLES[table] for name in quoted(row[0])}


def spelled(name, member):
    if not inspect.isfunction(member):
        return name
    signature = inspect.signature(member)
    own = (each for each in signature.parameters.values() if each.name != "self")
    if member.__module__ == "emutrace.api" and (
        "__signature__" in vars(member) or "options" in signature.parameters
    ):
        return name  # docs/commands.md has its options.
    return name + str(inspect.Signature([each.replace(annotation=each.empty) for each in own]))


def members(instance):
    names = (each for each in dir(instance) if each[0] != "_")
    return {spelled(each, getattr(type(instance), each, None)) for each in names}


def classes_in(annotation):
    own = {annotation} if getattr(annotation, "__module__", "").startswith("emutrace") else set()
    return own.union(*map(classes_in, typing.get_args(annotation)))


def test_every_function_and_member_is_listed_with_its_arguments(counted):
    exported = {name: getattr(emutrace, name) for name in emutrace.__all__}
    functions = {spelled(*each) for each in exported.items() if inspect.isfunction(each[1])}
    assert {re.sub(r"\(.*\*\*options\)", "", each) for each in listed("In `emutrace`")} == functions
    assert all(name in PAGE for name in exported)
    assert listed("Member") == {
        each for each in members(emutrace.open(counted.path)) if each.split("(")[0] not in INTERNAL
    }


def test_every_field_of_a_batch_is_listed():
    assert listed("Field of a call") == set(CALL.names)
    assert listed("Field of an access") == set(ACCESS.names)
    batch = emutrace.Batch(*[None] * len(dataclasses.fields(emutrace.Batch)))
    assert listed("Member of a batch") == members(batch)


def test_every_result_is_listed_with_its_fields(counted):
    rows = (row for name, table in TABLES.items() if name.startswith("Of ") for row in table)
    described = {row[0].strip("`"): quoted(row[1]) for row in rows}
    assert described.keys() == set(results.__all__)
    own = {each for each in members(counted.functions) if not hasattr(tuple, each.split("(")[0])}
    assert own <= described.pop("Functions")
    assert members(counted.lines("leaf")[0]) <= described.pop("AnnotatedFunction")
    for name, words in described.items():
        fields = typing.get_type_hints(getattr(results, name)).keys() - INTERNAL_FIELDS
        assert fields <= words, name


def test_results_hold_only_classes_that_have_a_public_name():
    public = {emutrace.Recording, *(getattr(results, name) for name in results.__all__)}
    methods = inspect.getmembers(emutrace.Recording, inspect.isfunction)
    for each in [
        *public,
        *(method for name, method in methods if name[0] != "_" and name not in INTERNAL),
    ]:
        for annotation in typing.get_type_hints(each).values():
            assert classes_in(annotation) <= public, each
