"""The machine that `emutrace vm` emulates, as QEMU's options and the kernel's command line.

A bundle holds only the fields of `Hardware`, so the options that they give are part of its format.
"""

from dataclasses import dataclass

from emutrace.arch import Arch, SystemAbi

# Slow steps of the boot that few guests miss.
SKIPPED = "cryptomgr.notests initcall_blacklist=jent_mod_init,trace_eval_init"
FAILURES_END_IT = "panic=-1 oops=panic"


def kernel_line(arch: Arch, append: str) -> str:
    """Addresses are the linker's and the same in every process, unless the user asks."""
    assert arch.machine
    fixed = "norandmaps" if "kaslr" in append.split() else "nokaslr norandmaps"
    return f"console={arch.machine.console} quiet {fixed} {FAILURES_END_IT} {SKIPPED} {append}"


@dataclass(frozen=True)
class Hardware:
    arch: Arch
    cpus: int
    megabytes: int
    # An instruction takes 2**shift nanoseconds of the guest's time. With None, the guest has the
    # host's time and a thread per vCPU, and no run repeats.
    shift: int | None
    cpu_model: str | None
    kernel_line: str

    @property
    def machine(self) -> SystemAbi:
        assert self.arch.machine
        return self.arch.machine

    def options(self, seed: int) -> tuple[str, ...]:
        """All but the kernel. With a shift, none lets the host's time or chance into the guest."""
        machine = self.machine
        return (
            *("-accel", "tcg", "-machine", machine.board, *machine.options),
            *("-cpu", (self.cpu_model or machine.cpu) + machine.cpu_flags),
            *("-smp", str(self.cpus), "-m", str(self.megabytes)),
            *("-nodefaults", "-no-user-config", "-nic", "none", "-display", "none"),
            *(() if self.shift is None else ("-icount", f"shift={self.shift},sleep=off")),
            *("-seed", str(seed)),
            *("-rtc", "clock=vm,base=2020-01-01T00:00:00"),
            *("-action", "reboot=shutdown,shutdown=pause"),
            *("-global", "migration.announce-rounds=0"),
            *("-serial", "chardev:console"),
            *("-device", "virtio-serial-pci,ioeventfd=off,max_ports=3"),
            *("-device", "virtserialport,chardev=out,nr=1"),
            *("-device", "virtserialport,chardev=errors,nr=2"),
        )
