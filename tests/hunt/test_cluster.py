"""The same hunt on Dask workers, each a process of its own."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import emutrace
from emutrace.hunt.hunt import hunt
from emutrace.hunt.options import HuntOptions

SCHEDULER = "distributed.cli.dask_scheduler --host 127.0.0.1 --port 0 --no-dashboard"
WORKER = "distributed.cli.dask_worker --host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard"
COMMAND = ("sh", "-c", "head -c8 /dev/urandom | md5sum; exit 1")
# These seeds share a clock, and so a boot.
OPTIONS = {"arch": "aarch64", "seeds": range(3, 18, 3), "exhaustive": True, "export": False}


def test_a_cluster_outlives_a_worker():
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
        request = HuntOptions(COMMAND, scheduler=address, **OPTIONS)
        far = hunt(request, print, progress=lambda trial: doomed.kill())
        assert doomed.wait() < 0

    near = emutrace.hunt(COMMAND, output="near", **OPTIONS)
    assert len({each.behaviour.digest for each in far.trials}) == len(OPTIONS["seeds"])
    assert [(each.seed, each.behaviour.digest) for each in far.trials] == [
        (each.seed, each.behaviour.digest) for each in near.trials
    ]
    assert far.failing.recording.fingerprint == near.failing.recording.fingerprint
