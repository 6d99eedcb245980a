"""The keyword arguments of the functions that record, for type checkers and editors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from emutrace.files import Place
from emutrace.tracing.live import Batch


class ReplayOptions(TypedDict, total=False):
    output: Place
    mem: bool
    export: bool


class _Bounded(TypedDict, total=False):
    timeout: float | None


class _Trace(ReplayOptions, _Bounded, total=False):
    mem_functions: Sequence[str]
    mem_range: range | None
    watch: Sequence[str]
    start_at: str | None
    stop_at: str | None
    last: int | None
    debug_dirs: Sequence[Place]


class _Live(TypedDict, total=False):
    paused: bool
    on_batch: Callable[[Batch], object] | None


class _Program(TypedDict, total=False):
    arch: str | None
    sysroot: Place | None
    qemu: Place | None
    environment: Mapping[str, str] | None
    env: Sequence[str]
    image: Place | None
    entrypoint: str | None
    workdir: str | None


class _Machine(TypedDict, total=False):
    kernel: Place | None
    vmlinux: Place | None
    initrd: Place | None
    append: str
    modules: Sequence[str]
    copies: Sequence[str]
    stdin: Place | None
    smp: int
    memory: int | None
    cpu: str | None


class RunOptions(_Trace, _Live, _Program, total=False):
    pass


class VmOptions(_Trace, _Live, _Program, _Machine, total=False):
    seed: int | None
    boot: bool
    console: Place | None


class QemuOptions(_Trace, _Live, total=False):
    symbols: Sequence[Place]


class HuntOptions(_Trace, _Program, _Machine, total=False):
    seeds: range
    jobs: int | None
    scheduler: str | None
    exhaustive: bool


class CheckOptions(_Bounded, _Program, total=False):
    update: bool
    tolerance: float
    function: str | None
    runs: int
    stdin: Place | None
    cpu: str | None
