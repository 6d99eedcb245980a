"""Chooses what of a guest goes to other machines, and tells the user of any secret in that."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from emutrace.base.text import Remark
from emutrace.capture.options import TraceOptions
from emutrace.hunt.inventory import described
from emutrace.replay.machine.archives import Archives
from emutrace.vm.guest import Guest
from emutrace.vm.trace import trace_guest

MOST_NAMED = 5


def cluster_guest(
    guest: Guest, seed: int, timeout: float, resources: ExitStack, remark: Remark
) -> Guest:
    """A private or git-ignored file of the host's gets zeros, unless this seed reads it."""
    seeded = guest.with_seed(seed, timeout)
    archives = Archives(seeded, resources)
    own = described(guest, [each for each in archives.users if each.archive == "payload"])
    marked = {file: each.path for file, each in own.items() if each.private or each.git_ignored}
    unread = set(marked)
    if marked:
        with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
            options = TraceOptions(output=f"{folder}/", export=False, timeout=timeout)
            run = trace_guest(seeded, options, remark, paused=True, is_silent=True)
        inodes = run.unless_interrupted().inodes_read  # None, if the kernel does not show them.
        unread = unread - archives.files_at(inodes, remark) if inodes else set()
    sent = [path for file, path in marked.items() if file not in unread]
    if sent := [f"${each.name}" for each in guest.variables if each.is_taken] + sent:
        remark(f"the scheduler and its workers are sent {_some(sent)}")
    if not unread:
        return guest
    remark(
        f"the workers get zeros for {_some(sorted(marked[each] for each in unread))}, which seed "
        f"{seed} did not read; a seed that fails there runs again here, and one that passes doesn't"
    )
    return replace(guest, payload=archives.guest_with(set(archives.users) - unread).payload)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
    return ", ".join(names[:MOST_NAMED]) + more
