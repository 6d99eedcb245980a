"""Files of each released format version, which every later release must open. Never change one:
for a new version, `python -m tests.released.keep N` adds a folder."""

import json
from pathlib import Path

from emutrace import arch
from emutrace.base.c import FEED_BYTES
from emutrace.vm.guest import HANDSHAKE
from emutrace.vm.hardware import Hardware
from tests.support import cli

VERSIONS = sorted(Path(__file__).parent.glob("version-*"))
ANY_RECORDING = ("info", "report", "report --tree", "report --lines", "stack", "syscalls")
QUESTIONS = {
    "program.emutrace": (
        *ANY_RECORDING,
        "events",
        "stack --at 400",
        "dump --from 100 --to 120",
        "who-wrote answer",
        "memory answer",
    ),
    "firmware.emutrace": ANY_RECORDING,
}


def implied_by_bundles():
    """What a bundle does not hold, yet needs to replay the same."""
    machines = (Hardware(each, 2, 256, 3, "MODEL", "") for each in arch.ALL if each.machine)
    options = {each.arch.name: " ".join(each.options(17)) for each in machines}
    return {"handshake": HANDSHAKE, "feed_bytes": FEED_BYTES, **options}


def ask(recording, question):
    command, *options = question.split()
    done = cli(command, recording, *options, "--json")
    assert done.returncode == 0, done.stderr
    is_by_line = command in ("syscalls", "events", "dump")
    return [*map(json.loads, done.stdout.splitlines())] if is_by_line else json.loads(done.stdout)
