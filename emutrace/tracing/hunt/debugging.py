"""Hands a bundle's run to gdb.

Going backwards is QEMU's own: it logs the run once, and then gets to any earlier instruction by
loading a snapshot and following the log. It does that for one vCPU only.
"""

import shlex
import socket
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Event
from typing import IO

from emutrace.errors import EmutraceError
from emutrace.record.drain import Drain
from emutrace.record.emulator import path_to, scratch_file
from emutrace.recording import Recording
from emutrace.tracing.hunt.unbundling import Unbundled
from emutrace.tracing.machine import snapshots
from emutrace.tracing.machine.guest import Guest
from emutrace.tracing.machine.run import run_untraced
from emutrace.tracing.machine.start_up import StartUp
from emutrace.tracing.session import Remark

CLUSTER_BITS = 16
