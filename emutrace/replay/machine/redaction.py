"""Takes out of a failing guest all that its run did not read, and proves the run the same."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

from emutrace.base.errors import MachineFailed
from emutrace.base.text import Remark, say_nothing
from emutrace.capture.options import TraceOptions
from emutrace.replay.machine.archives import Archives, File
from emutrace.replay.manifest import Expected
from emutrace.vm.guest import Guest
from emutrace.vm.run import Behaviour
from emutrace.vm.trace import VmResult, trace_guest

MOST_TRIALS = 48
SMP_ATTEMPTS = 4  # On a busy host, a run with several vCPUs now and then takes other turns.
UNPROVEN = "the bundle may not repeat: with only the files that were read, the run changed"
UNSEEN = (
    "wrote no bundle, since this kernel does not show which files were read, and trials did not "
    "tell: build it with CONFIG_KALLSYMS and CONFIG_DEBUG_INFO_BTF, or give --vmlinux"
)

Files = frozenset[File]


@dataclass(frozen=True)
class Redacted:
    guest: Guest
    expected: Expected
    kept: Files
    left_out: int


def redact(
    guest: Guest,
    failing: VmResult,
    expected: Expected,
    timeout: float,
    resources: ExitStack,
    remark: Remark,
) -> tuple[Redacted | None, tuple[str, ...]]:
    """Also give any doubt."""
    archives = Archives(guest, resources)
    everything = frozenset(archives.users)
    read = archives.files_at(failing.inodes_read, remark)
    trial = _Trials(archives, expected, timeout, 1 if guest.hardware.cpus == 1 else SMP_ATTEMPTS)

    starred = None
    if any(each.is_taken for each in guest.variables):
        starred = trial.run(read, is_starred=True)
        if not (starred and _has_same_text(starred[0], expected.behaviour)):
            # What it printed may spell a value in any way, and a hash would let one be guessed.
            blank = replace(expected.behaviour, digest="", stdout="", stderr="", console="")
            expected = replace(expected, behaviour=blank)

    kept: Files | None = read
    if not (read == everything or (starred and starred[1]) or trial.repeats(read)):
        kept, suspects = None, everything - read
        if guest.hardware.cpus > 1 and failing.inodes_read:
            # It may have changed by chance, which must not let a file in. Only the boot is unseen.
            suspects = frozenset(each for each in suspects if each.archive == "initrd")
        if suspects and trial.repeats(read | suspects):
            remark("the run changes without some file that it was not seen to read; seeking which")
            kept = fewest_files(trial.repeats, read, sorted(suspects))
    if kept is None and not failing.inodes_read:
        return None, (UNSEEN,)
    files = read if kept is None else kept
    redacted = Redacted(archives.guest_with(files), expected, files, len(everything - files))
    return redacted, (UNPROVEN,) * (kept is None)


def _has_same_text(one: Behaviour, other: Behaviour) -> bool:
    return (one.digest, one.console) == (other.digest, other.console)


class _Trials:
    def __init__(
        self, archives: Archives, expected: Expected, timeout: float, attempts: int
    ) -> None:
        self._archives, self._expected = archives, expected
        self._timeout, self._attempts = timeout, attempts

    def repeats(self, kept: Files) -> bool:
        return any((seen := self.run(kept)) and seen[1] for _ in range(self._attempts))

    def run(self, kept: Files, is_starred: bool = False) -> tuple[Behaviour, bool] | None:
        """Also say whether it was the same run. None if the guest did not even boot."""
        guest = self._archives.guest_with(kept)
        if is_starred:
            variables = (each.starred() if each.is_taken else each for each in guest.variables)
            guest = replace(guest, variables=tuple(variables))
        with tempfile.TemporaryDirectory(prefix="emutrace-") as folder:
            last = None if self._expected.fingerprint else 1  # Nothing else is asked of it.
            options = TraceOptions(
                output=f"{folder}/", export=False, timeout=self._timeout, last=last
            )
            try:
                result = trace_guest(guest, options, say_nothing, is_silent=True)
            except MachineFailed:
                return None
            return result.behaviour, not self._expected.differences(result.unless_interrupted())


class _TooMany(Exception):
    pass


def fewest_files(
    repeats: Callable[[Files], bool], sure: Files, suspects: Sequence[File]
) -> Files | None:
    """Add the suspects without which the run does not repeat, found by halving."""

    @cache
    def is_enough(files: Files) -> bool:
        if is_enough.cache_info().currsize >= MOST_TRIALS:
            raise _TooMany
        return repeats(files)

    def needed(base: Files, among: Sequence[File]) -> Files:
        """`base` is not enough, and it is with all of `among`."""
        if len(among) <= 1:
            return frozenset(among)
        first, second = among[: len(among) // 2], among[len(among) // 2 :]
        if is_enough(with_first := base.union(first)):
            return needed(base, first)
        found = needed(with_first, second)
        return found if is_enough(base | found) else found | needed(base | found, first)

    try:
        return kept if is_enough(kept := sure | needed(sure, suspects)) else None
    except _TooMany:
        return None
