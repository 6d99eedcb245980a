"""The same hunt on Dask workers, each a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import emutrace
from emutrace.tracing.hunt.hunt import HuntRequest, hunt

SCHEDULER = "distributed.cli.dask_scheduler --host 127.0.0.1 --port 0 --no-dashboard"
WORKER = "distributed.cli.dask_worker --host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard"


def test_a_cluster_outlives_a_worker(example):
    with ExitStack() as processes:

        def start(command):
            words = [sys.executable, "-m", *command.split(), "--scheduler-file", "scheduler.json"]
            process = processes.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
            processes.callback(process.kill)
            return process

        scheduler = start(f"{SCHEDULER} --dashboard-address 127.0.0.1:0")
        while not (
            Path("scheduler.json").exists() and Path("scheduler.json").read_text().endswith("}")
        ):
            assert scheduler.poll() is None
            time.sleep(0.1)
        doomed, _ = (start(f"{WORKER} --dashboard-address 127.0.0.1:0") for _ in range(2))
        address = json.loads(Path("scheduler.json").read_text())["address"]
        options = {"seeds": range(1, 9), "exhaustive": True, "export": False}
        request = HuntRequest((str(example("race")),), scheduler=address, **options)
        far = hunt(request, progress=lambda trial: trial.seed == 2 and doomed.kill())
        assert doomed.wait() < 0

    near = emutrace.hunt(example("race"), output="near", **options)
    assert [(each.seed, each.behaviour.digest) for each in far.trials] == [
        (each.seed, each.behaviour.digest) for each in near.trials
    ]
    assert far.failing.recording.fingerprint == near.failing.recording.fingerprint
