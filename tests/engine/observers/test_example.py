"""The observer that the architecture page shows is built, bound and run as the page says."""

import ctypes
import runpy
import subprocess
from pathlib import Path

import emutrace
from emutrace.base import c, native
from emutrace.engine.playback import Playback
from tests.docs.pages import blocks
from tests.support import CHECKOUT
from tests.support.events import Machine


def shown(*words):
    (text,) = (
        each.text for each in blocks("docs/architecture.md") if all(w in each.text for w in words)
    )
    return text


def bindings_of(source, monkeypatch):
    """Its library has a stack machine of its own, which works on the same struct engine."""
    flags = ["-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden"]
    flags += [f"-I{CHECKOUT / each}" for each in ("emutrace", "plugins")]
    Path("example.c").write_text(source)
    strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror", "-gdwarf-4"]
    subprocess.run(["gcc", *flags, *strict, "-c", "example.c"], check=True)
    stacks = CHECKOUT.glob("emutrace/engine/stacks/*.c")
    subprocess.run(["gcc", *flags, "-shared", "example.o", *stacks, "-o", "it.so"], check=True)
    write = runpy.run_path(CHECKOUT / "scripts/write_bindings.py")["write_bindings"]
    write(Path("it.so"), ["example.c"], Path("bound.py"))
    with monkeypatch.context() as patch:
        patch.setattr(native, "_library", lambda: ctypes.CDLL("./it.so"))
        define = runpy.run_path("bound.py")["__getattr__"]
        return {name: define(name) for name in ("Deepest", "observe_deepest")}


def test_the_example_finds_the_deepest_stack(monkeypatch, capsys):
    for name, made in bindings_of(shown("OBSERVER(deepest"), monkeypatch).items():
        monkeypatch.setattr(c, name, made, raising=False)
    machine = Machine().thread(1, "main").work(9).call("f").call("g").back().back().call("h")
    recording = emutrace.open(machine.work(1).write(Path("toy.emutrace")))
    names = {"recording": recording, "Playback": Playback}
    exec(shown("class Deepest") + shown("Playback(", "deepest.state"), names)
    assert capsys.readouterr().out == "3 11\n"
