"""Guests for tests, and what their recordings hold. All share the user's cache of downloads."""

from functools import lru_cache
from pathlib import Path

from emutrace import arch
from emutrace.engine.observers.kernel_events import KernelEvents
from emutrace.engine.playback import Playback
from emutrace.format.reader import RecordingReader
from emutrace.provision.kernels import fetch_kernel
from emutrace.provision.qemu.system import fetched_system_qemu, find_system_qemu
from emutrace.provision.qemu.system_fetch import fetch_system_qemu

QEMU_SUITES = {"10.0": "trixie", "11.1": "trixie-backports"}
KERNEL_SUITES = {"6.1": "bookworm", "6.12": "trixie"}


def system_qemu(guest, version=None) -> Path:
    """Without a version, the one that is installed: 7.2 on Debian 12."""
    if version is None:
        return find_system_qemu(arch.by_name(guest)).path
    fetch_system_qemu(QEMU_SUITES[version])
    return fetched_system_qemu(arch.by_name(guest), QEMU_SUITES[version])


def kernel_image(guest, release="6.12") -> Path:
    return fetch_kernel(arch.by_name(guest), KERNEL_SUITES[release])


def kernel_events(recording):
    return Playback(RecordingReader(recording.path)).observe(KernelEvents).take_rows()


@lru_cache(maxsize=1)  # Each costs a playback.
def _whole_tree(recording):
    return recording.tree(min_percent=0, max_depth=200)


def paths_to(recording, name):
    """Give the callers' names, outermost first, of each place in the call tree that has `name`."""

    def walk(nodes, above):
        for node in nodes:
            if node.name == name:
                yield above
            yield from walk(node.children, (*above, node.name))

    return list(walk(_whole_tree(recording), ()))


def in_order(wanted, names):
    rest = iter(names)
    return all(each in rest for each in wanted)
