from elftools.elf.elffile import ELFFile

from emutrace.base import native

SPARE_BYTES = 1664  # What glibc keeps for the thread-local variables of all that is loaded later.


def test_thread_local_variables_leave_room():
    with native.PLUGIN.open("rb") as file:
        (segment,) = ELFFile(file).iter_segments("PT_TLS")
        assert segment["p_memsz"] <= SPARE_BYTES - 64
