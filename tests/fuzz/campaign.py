"""Builds the C with sanitizers, and runs a target's fuzzer in a process that has loaded them."""

import hashlib
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from tests.fuzz import target_named
from tests.fuzz.mutations import changed_bytes
from tests.support import CHECKOUT

MOST_MEGABYTES = 1024
SLOWEST_SECONDS = 60
FLAGS = (
    *("-std=gnu11", "-O1", "-gline-tables-only", "-c", "-fPIC", "-D_GNU_SOURCE"),
    *("-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"),
    "-fno-sanitize-coverage=trace-cmp",  # It is slow, and the targets know their formats.
    "-fno-sanitize=pointer-overflow",  # An empty vector's end is NULL + 0.
)
CAUSE = re.compile(r"SUMMARY: .*|runtime error: .*|Assertion .*")


class Campaign:
    def __init__(self, folder):
        self._folder, self._findings = folder, folder / "findings"
        self._library = folder / "libemutrace.so"
        self._findings.mkdir(parents=True, exist_ok=True)
        self._compile()

    def run(self, name, seconds=None, inputs=None):
        """Give the number of inputs that ran, and a file for each kind of failure.

        With `inputs`, it only runs the seeds, and mutants of them up to that number. These are the
        same every time, which libFuzzer's own are not, even with a seed.
        """
        corpus = self._sow(name, inputs or 0)
        for stale in self._findings.glob(f"{name}-*"):
            stale.unlink()
        limit = "-runs=0" if inputs else f"-max_total_time={seconds}"
        crash = self._findings / f"{name}-crash.input"
        options = [
            limit,
            f"-exact_artifact_path={crash}",
            "-print_final_stats=1",
            "-detect_leaks=0",
        ]
        done = self._work(name, "c" if inputs else "all", *options, corpus, capture_output=True)
        log = done.stderr.decode(errors="replace")
        (self._folder / f"{name}.log").write_text(log)
        if done.returncode:
            crash.touch()
            cause = CAUSE.findall(log) or [f"status {done.returncode}"]
            crash.with_suffix(".txt").write_text(f"{cause[0]}\n{log[-20_000:]}")
        ran = re.search(r"number_of_executed_units: (\d+)", log)
        return int(ran[1]) if ran else 0, sorted(self._findings.glob(f"{name}-*.input"))

    def repeat(self, finding):
        return self._work(finding.name.partition("-")[0], "once", finding.absolute()).returncode

    def _compile(self):
        package, plugins = CHECKOUT / "emutrace", CHECKOUT / "plugins"
        headers = b"".join(
            each.read_bytes() for each in (*package.rglob("*.h"), *plugins.glob("*.h"))
        )
        objects = []
        for source in (*package.rglob("*.c"), *Path(__file__).parent.rglob("*.c")):
            key = hashlib.sha1(repr(FLAGS).encode() + headers + source.read_bytes()).hexdigest()
            objects.append(output := self._folder / f"{key}.o")
            if not output.exists():
                includes = (f"-I{package}", f"-I{plugins}")
                subprocess.run(["clang", *FLAGS, *includes, source, "-o", output], check=True)
        for stale in set(self._folder.glob("*.o")) - set(objects):
            stale.unlink()
        # Linked without the sanitizers' runtime, since Atheris brings its own.
        subprocess.run(["clang", "-shared", *objects, "-o", self._library], check=True)

    def _sow(self, name, least):
        corpus, target = self._folder / "corpus" / name, target_named(name)
        corpus.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            fixed, live = (
                list(getattr(target, kind, lambda _: ())(Path(scratch)))
                for kind in ("seeds", "live_seeds")
            )
        inputs, dice = {*fixed, *live}, random.Random(1)
        mutate = getattr(target, "mutate", changed_bytes)
        while fixed and len(inputs) < least:
            inputs.add(mutate(dice.choice(fixed), dice) or fixed[0])
        for each in inputs:
            (corpus / hashlib.sha1(each).hexdigest()).write_bytes(each)
        return corpus

    def _work(self, name, guide, *options, **how):
        atheris = Path(find_spec("atheris").origin).parent
        preloads = [atheris.parent / "asan_with_fuzzer.so"]
        if hasattr(target_named(name), "mutate"):  # libFuzzer looks for it only as it is loaded.
            preloads += atheris.glob("custom_mutator.*.so")
        limits = (f"-rss_limit_mb={MOST_MEGABYTES}", f"-timeout={SLOWEST_SECONDS}")
        command = ("env", f"LD_PRELOAD={':'.join(map(str, preloads))}")
        command += (sys.executable, "-m", "tests.fuzz.worker", name, guide, self._library)
        with tempfile.TemporaryDirectory() as scratch:
            environment = {
                **os.environ,
                "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32:malloc_context_size=0",
                "ASAN_SYMBOLIZER_PATH": shutil.which("llvm-symbolizer"),
                "UBSAN_OPTIONS": "print_stacktrace=1",
                "PYTHONPATH": str(CHECKOUT),
                "OPENBLAS_NUM_THREADS": "1",
                "EMUTRACE_CACHE": f"{scratch}/cache",
                "TMPDIR": scratch,
            }
            # Started by us, it would inherit our own peak of memory, which counts for the limit.
            arguments = [
                "sh",
                "-c",
                '"$@"; exit',
                "sh",
                *command,
                self._findings,
                *limits,
                *options,
            ]
            return subprocess.run(arguments, env=environment, cwd=scratch, check=False, **how)
