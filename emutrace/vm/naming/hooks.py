"""Tells the plugin where a kernel switches, wakes and ends tasks, and what to read there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from emutrace.arch import SystemAbi
from emutrace.base import c
from emutrace.base.c import HookRole
from emutrace.format.processes import Probe
from emutrace.symbols.kernel import Kernel

# Each with what is lost in a kernel that lacks it.
TASK_FUNCTIONS = {
    HookRole.WAKE: ("try_to_wake_up", "wake-ups"),
    HookRole.NEW: ("wake_up_new_task", "the frames that a child inherits"),
    HookRole.EXIT: ("do_exit", "the signals that end processes"),
    HookRole.DEAD: ("do_task_dead", "the ends of threads"),
    HookRole.PANIC: ("panic", "the stacks at a panic"),
}
# Every thread of a killed process exits with the signal. These tell which one took it.
SIGNAL_FUNCTIONS = {
    "complete_signal": HookRole.SIGNAL,
    "do_coredump": HookRole.DUMP,
    "vfs_coredump": HookRole.DUMP,
}
IRQ_FUNCTIONS = ("handle_irq_event", "handle_percpu_irq", "handle_percpu_devid_irq")
X86_VECTORS = "__sysvec_"  # These bypass the kernel's general code for interrupts.
SOFTIRQS = {
    "tasklet_hi_action": 0,
    "run_timer_softirq": 1,
    "net_tx_action": 2,
    "net_rx_action": 3,
    "blk_done_softirq": 4,
    "irq_poll_softirq": 5,
    "tasklet_action": 6,
    "run_rebalance_domains": 7,
    "sched_balance_softirq": 7,
    "hrtimer_run_softirq": 8,
    "rcu_core_si": 9,
}
# What tmpfs, ramfs and pipes are read through, each with the type of its first argument. They are
# called through pointers or from other files, so none is inlined. No one kernel has them all.
FILE_FUNCTIONS = {
    "shmem_file_read_iter": (HookRole.READ, "kiocb"),
    "shmem_file_splice_read": (HookRole.READ, "file"),
    "shmem_mmap": (HookRole.READ, "file"),
    "shmem_undo_range": (HookRole.TRUNCATE, "inode"),
    "generic_file_read_iter": (HookRole.READ, "kiocb"),
    "filemap_splice_read": (HookRole.READ, "file"),
    "generic_file_mmap": (HookRole.READ, "file"),
    "truncate_setsize": (HookRole.TRUNCATE, "inode"),
    "pipe_read": (HookRole.PIPE, "kiocb"),
    "fifo_pipe_read": (HookRole.PIPE, "kiocb"),
    "pipe_write": (HookRole.PIPE_WRITE, "kiocb"),
    "fifo_pipe_write": (HookRole.PIPE_WRITE, "kiocb"),
    "anon_pipe_write": (HookRole.PIPE_WRITE, "kiocb"),
    "anon_pipe_read": (HookRole.PIPE, "kiocb"),
    "pipe_poll": (HookRole.PIPE, "file"),
    "get_pipe_info": (HookRole.PIPE, "file"),
}
FILE_MEMBERS = (
    *(("kiocb", "ki_filp"), ("file", "f_inode"), ("inode", "i_ino"), ("inode", "i_mode")),
    *(("inode", "i_sb"), ("super_block", "s_dev")),
)
IO_URING_MEMBERS = ("opcode", "cqe.fd", "cqe.user_data")


class HookSite(NamedTuple):
    address: int | None
    role: HookRole
    probe: Probe | None = None
    fields: Sequence[c.Field] = ()


def can_follow_tasks(kernel: Kernel, machine: SystemAbi) -> bool:
    return kernel.address_of(machine.switch_function) is not None


def can_see_reads(kernel: Kernel, machine: SystemAbi) -> bool:
    return can_follow_tasks(kernel, machine) and any(_file_sites(kernel))


def losses(kernel: Kernel, machine: SystemAbi) -> Iterator[str]:
    if not can_follow_tasks(kernel, machine):
        yield (
            "the kernel has no symbols, so its functions have no names, and there is one track per "
            "vCPU, not per task: give --vmlinux, or build it with CONFIG_KALLSYMS"
        )
        return
    if not kernel.offset_of("task_struct", "pid"):
        yield (
            "the kernel has no type information, so pids are made up, and thread states and the "
            "names in modules are missing: build it with CONFIG_DEBUG_INFO_BTF, or give a "
            "--vmlinux with debug information"
        )
    for name, what in TASK_FUNCTIONS.values():
        if kernel.address_of(name) is None:
            yield f"the kernel has no symbol {name}, so {what} are missing"


def describe_kernel(
    kernel: Kernel, machine: SystemAbi, slide: int, table: c.Kernel
) -> dict[int, Probe]:
    """Give the probes by their hooks' numbers."""

    def offset(*names: str) -> int:
        found = (kernel.offset_of("task_struct", name) for name in names)
        return next(filter(None, found), (0, 0))[0]

    table.text_start, table.text_end = (address + slide for address in kernel.text)
    table.task_tid, table.task_pid = offset("pid"), offset("tgid")
    table.task_name, table.task_state = offset("comm"), offset("__state", "state")
    sites = [each for each in _sites(kernel, machine) if each.address][: c.KERNEL_HOOKS]
    for hook, site in zip(table.hooks, sites, strict=False):
        hook.address, hook.role = (site.address or 0) + slide, site.role
        hook.fields[: len(site.fields)] = site.fields
    table.hook_count = len(sites)
    table.state = c.KernelState.FOUND
    return {index: site.probe for index, site in enumerate(sites) if site.probe}


def _sites(kernel: Kernel, machine: SystemAbi) -> Iterator[HookSite]:
    yield HookSite(kernel.address_of(machine.switch_function), HookRole.SWITCH)
    for role, (name, _) in TASK_FUNCTIONS.items():
        yield HookSite(kernel.address_of(name), role)
    yield from _file_sites(kernel)
    for name, role in SIGNAL_FUNCTIONS.items():
        yield HookSite(kernel.address_of(name), role)

    def probe(function: str, what: Probe, fields: Sequence[c.Field] = ()) -> HookSite:
        return HookSite(kernel.address_of(function), HookRole.PROBE, what, fields)

    members = [kernel.offset_of("io_kiocb", each) for each in IO_URING_MEMBERS]
    if all(members):
        fields = [_field(size, offset) for offset, size in filter(None, members)]
        yield probe("io_issue_sqe", Probe("io_uring"), fields)
    for name in IRQ_FUNCTIONS:
        fields = _irq_fields(kernel)
        yield probe(name, Probe("irq", None if fields else name), fields)
    for name, vector in SOFTIRQS.items():
        yield probe(name, Probe("softirq", number=vector))
    for name in kernel.functions_starting(X86_VECTORS):
        yield probe(name, Probe("irq", name.removeprefix(X86_VECTORS)))


def _file_sites(kernel: Kernel) -> Iterator[HookSite]:
    """The first field leads to the inode, and the others from there: see files.c."""
    offsets = [found[0] for each in FILE_MEMBERS if (found := kernel.offset_of(*each))]
    if len(offsets) < len(FILE_MEMBERS):
        return
    file, inode, number, mode, superblock, device = offsets
    facts = (_field(8, number), _field(4, superblock, device), _field(2, mode))
    ways = {"kiocb": _field(8, file, inode), "file": _field(8, inode), "inode": _field(8)}
    for name, (role, kind) in FILE_FUNCTIONS.items():
        yield HookSite(kernel.address_of(name), role, None, (ways[kind], *facts))


def _irq_fields(kernel: Kernel) -> list[c.Field]:
    """Its number, and the start of its first handler's name."""
    number = kernel.offset_of("irq_desc", "irq_data.irq")
    action, name = kernel.offset_of("irq_desc", "action"), kernel.offset_of("irqaction", "name")
    if not (number and action and name):
        return []
    return [_field(4, number[0]), *(_field(8, action[0], name[0], at) for at in (0, 8, 16))]


def _field(size: int, *offsets: int) -> c.Field:
    return c.Field(size=size, steps=len(offsets), offsets=offsets)
