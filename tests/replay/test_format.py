"""What a bundle relies on and does not hold. To change any of it takes a new format version."""

import pytest

from emutrace import arch
from emutrace.base.c import FEED_BYTES
from emutrace.vm import guest, snapshots
from emutrace.vm.hardware import Hardware

DEVICES = (
    "-smp 2 -m 512 -nodefaults -no-user-config -nic none -display none -icount shift=4,sleep=off "
    "-seed 7 -rtc clock=vm,base=2020-01-01T00:00:00 -action reboot=shutdown,shutdown=pause "
    "-global migration.announce-rounds=0 -serial chardev:console "
    "-device virtio-serial-pci,ioeventfd=off,max_ports=3 "
    "-device virtserialport,chardev=out,nr=1 -device virtserialport,chardev=errors,nr=2"
)
BOARDS = {
    "x86_64": "-machine pc -global apic.vapic=off -cpu MODEL",
    "aarch64": "-machine virt -cpu MODEL",
    "riscv64": "-machine virt -cpu MODEL,sstc=off",
}


@pytest.mark.parametrize("name", BOARDS)
def test_the_machine_of_a_bundle(name):
    options = Hardware(arch.by_name(name), 2, 512, 4, "MODEL", "").options(7)
    assert " ".join(options) == f"-accel tcg {BOARDS[name]} {DEVICES}"


def test_what_the_init_of_a_bundle_expects():
    assert (guest.HANDSHAKE, FEED_BYTES, snapshots.BOOT_SEED) == (0x2E7E7E0078, 65527, 1)
