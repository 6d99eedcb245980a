"""The same hunt on Dask workers, each a process of its own."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import emutrace
from emutrace.hunt.cluster_guest import cluster_guest
from emutrace.hunt.hunt import hunt
from emutrace.hunt.options import HuntOptions
from emutrace.vm.assembly import assemble_guest
from emutrace.vm.guest import written
from emutrace.vm.options import VmOptions

SCHEDULER = "distributed.cli.dask_scheduler --host 127.0.0.1 --port 0 --no-dashboard"
WORKER = "distributed.cli.dask_worker --host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard"
COMMAND = ("sh", "-c", "head -c8 /dev/urandom | md5sum; exit 1")
# These seeds share a clock, and so a boot.
OPTIONS = {"arch": "aarch64", "seeds": range(3, 18, 3), "exhaustive": True, "export": False}
OPTIONS |= {"vm": True}
ISOLATED = {"seeds": range(2), "export": False, "output": "isolated"}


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
        isolated = emutrace.hunt(COMMAND, scheduler=address, **ISOLATED)
        request = HuntOptions(COMMAND, scheduler=address, **OPTIONS)
        far = hunt(request, print, progress=lambda trial: doomed.kill())
        assert doomed.wait() < 0

    assert (isolated.in_vm, isolated.doubts) == (False, ())
    assert len({each.behaviour.digest for each in isolated.failures}) == 2
    near = emutrace.hunt(COMMAND, output="near", **OPTIONS)
    assert len({each.behaviour.digest for each in far.trials}) == len(OPTIONS["seeds"])
    assert [(each.seed, each.behaviour.digest) for each in far.trials] == [
        (each.seed, each.behaviour.digest) for each in near.trials
    ]
    assert far.failing.recording.fingerprint == near.failing.recording.fingerprint


def test_workers_get_no_private_file_that_the_program_leaves_alone():
    for name in ("used", "spare"):
        Path(name).write_text(f"made-up-{name}")
        Path(name).chmod(0o600)
    options = VmOptions(("cat", "used"), arch="aarch64", copies=["used", "spare"])
    with ExitStack() as resources:
        guest, said = assemble_guest(options, resources, print), []
        sent = cluster_guest(guest, 3, 60, resources, said.append)
        (payload := written(sent.payload, resources)).seek(0)
        assert re.findall(rb"made-up-[a-z]+", payload.read()) == [b"made-up-used"]
    assert re.search(r"are sent \S*/used\n.* zeros for \S*/spare,", "\n".join(said))
