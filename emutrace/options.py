"""The keyword arguments of the functions that record, for type checkers and editors."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict

from emutrace.base.output import StrPath
from emutrace.capture.live import Batch


class ReplayOptions(TypedDict, total=False):
    output: StrPath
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
    debug_dirs: Sequence[StrPath]


class _Live(TypedDict, total=False):
    paused: bool
    on_batch: Callable[[Batch], object] | None


class _Program(TypedDict, total=False):
    arch: str | None
    sysroot: StrPath | None
    qemu: StrPath | None
    environment: Mapping[str, str] | None
    env: Sequence[str]
    image: StrPath | None
    entrypoint: str | None
    workdir: str | None


class _Machine(TypedDict, total=False):
    kernel: StrPath | None
    vmlinux: StrPath | None
    initrd: StrPath | None
    append: str
    modules: Sequence[str]
    copies: Sequence[str]
    stdin: StrPath | None
    smp: int
    memory: int | None
    cpu: str | None


class RunOptions(_Trace, _Live, _Program, total=False):
    pass


class VmOptions(_Trace, _Live, _Program, _Machine, total=False):
    seed: int | None
    boot: bool
    console: StrPath | None


class QemuOptions(_Trace, _Live, total=False):
    symbols: Sequence[StrPath]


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
    stdin: StrPath | None
    cpu: str | None
