"""docs/python.md, the annotations and the commands describe one API."""

import dataclasses
import inspect
import re
import typing
from importlib import import_module

import pytest

import emutrace
from emutrace import options, results
from emutrace.analysis.calls import CALL
from emutrace.analysis.memory.access_batches import ACCESS
from emutrace.capture.request import RunRequest, TraceOptions
from emutrace.check import verdict
from emutrace.hunt.hunt import HuntRequest
from emutrace.vm.request import QemuRequest, VmRequest
from tests.support import CHECKOUT

PAGE = (CHECKOUT / "docs/python.md").read_text()
TABLES = {
    head.split(" | ")[0].removeprefix("| "): [row[2:-1].split(" |") for row in rows]
    for head, _, *rows in (each.splitlines() for each in re.findall(r"(?:^\|.*\n)+", PAGE, re.M))
}
RECORDERS = {  # By function: its command, its options, and what takes them.
    "run": ("run", options.RunOptions, [RunRequest]),
    "vm": ("vm", options.VmOptions, [VmRequest]),
    "qemu": ("qemu", options.QemuOptions, [QemuRequest]),
    "hunt": ("hunt", options.HuntOptions, [HuntRequest]),
    "check": ("check", options.CheckOptions, [RunRequest, verdict.check]),
    "replay_bundle": ("replay", options.ReplayOptions, [TraceOptions]),
}
ONLY_FOR_A_SHELL = {"quiet", "dry_run", "as_json", "markdown", "junit", "system", "port"}


def quoted(cell):
    return set(re.findall(r"`([^`]+)`", cell))


def listed(table):
    return {name for row in TABLES[table] for name in quoted(row[0])}


def spelled(name, member):
    if not inspect.isfunction(member):
        return name
    signature = inspect.signature(member)
    own = (each for each in signature.parameters.values() if each.name != "self")
    return name + str(inspect.Signature([each.replace(annotation=each.empty) for each in own]))


def members(instance):
    names = (each for each in {*vars(instance), *vars(type(instance))} if each[0] != "_")
    return {spelled(each, getattr(type(instance), each, None)) for each in names}


def classes_in(annotation):
    own = {annotation} if getattr(annotation, "__module__", "").startswith("emutrace") else set()
    return own.union(*map(classes_in, typing.get_args(annotation)))


def test_every_function_and_member_is_listed_with_its_arguments(counted):
    exported = {name: getattr(emutrace, name) for name in emutrace.__all__}
    functions = {spelled(*each) for each in exported.items() if inspect.isfunction(each[1])}
    assert listed("In `emutrace`") == functions
    assert all(name in PAGE for name in exported)
    assert listed("Member") == members(emutrace.open(counted.path)) - {"reader"}


def test_every_field_of_a_batch_is_listed():
    assert listed("Field of a call") == set(CALL.names)
    assert listed("Field of an access") == set(ACCESS.names)
    batch = emutrace.Batch(*[None] * len(dataclasses.fields(emutrace.Batch)))
    assert listed("Member of a batch") == members(batch)


def test_every_result_is_listed_with_its_fields(counted):
    rows = (row for name, table in TABLES.items() if name.startswith("Of ") for row in table)
    described = {row[0].strip("`"): quoted(row[1]) for row in rows}
    assert described.keys() == set(results.__all__)
    assert members(counted.functions) <= described.pop("Functions")
    assert members(counted.lines("leaf")[0]) <= described.pop("AnnotatedFunction")
    for name, words in described.items():
        assert typing.get_type_hints(getattr(results, name)).keys() <= words, name


def test_results_hold_only_classes_that_have_a_public_name():
    public = {emutrace.Recording, *(getattr(results, name) for name in results.__all__)}
    methods = inspect.getmembers(emutrace.Recording, inspect.isfunction)
    for each in [*public, *(method for name, method in methods if name[0] != "_")]:
        for annotation in typing.get_type_hints(each).values():
            assert classes_in(annotation) <= public, each


@pytest.mark.parametrize("function", RECORDERS)
def test_options_are_typed_listed_taken_and_cover_the_commands(function):
    command, typed, takers = RECORDERS[function]
    names = typed.__annotations__.keys()
    rows = (row for row in TABLES["Options"] if function in quoted(row[1]))
    assert names == {name for row in rows for name in quoted(row[0])}
    assert names <= {name for each in takers for name in inspect.signature(each).parameters}
    flags = {each.name for each in import_module(f"emutrace.cli.{command}").command.params}
    own = inspect.signature(getattr(emutrace, function)).parameters
    assert flags - ONLY_FOR_A_SHELL <= {*names, *own}
