import gzip
import os
import random
import subprocess
from pathlib import Path

import pytest

from emutrace.base.errors import EmutraceError
from emutrace.symbols.kernel import ModuleFinder
from tests.symbols.kernel import made_up
from tests.symbols.kernel.made_up import BASE, COMPRESSORS, bzimage, vmlinux, zboot


@pytest.mark.parametrize("wrap", [bytes, zboot])
@pytest.mark.parametrize("method", COMPRESSORS)
def test_a_compressed_image_boots_as_a_plain_copy(open_kernel, method, wrap):
    image = made_up.image()
    packed = COMPRESSORS[method](image)
    kernel = open_kernel(wrap(packed + len(image).to_bytes(4, "little")))
    assert kernel.address_of("copy") == BASE + 0x100
    assert kernel.bootable().read_bytes() == image
    with pytest.raises(EmutraceError, match="cannot decompress"):
        open_kernel(wrap(packed[:-20]))


def test_a_plain_image_boots_itself(open_kernel, tmp_path):
    assert open_kernel(made_up.image()).bootable() == tmp_path / "kernel"


@pytest.mark.parametrize("triplet", ["aarch64-linux-gnu", "riscv64-linux-gnu"])
def test_a_vmlinux_boots_as_what_objcopy_makes(open_kernel, tmp_path, triplet):
    file = vmlinux(tmp_path, triplet=triplet)
    subprocess.run([f"{triplet}-objcopy", "-O", "binary", file, "Image"], check=True)
    assert open_kernel(file).bootable().read_bytes() == (tmp_path / "Image").read_bytes()


def test_an_x86_vmlinux_needs_pvh_to_boot(open_kernel, tmp_path):
    with pytest.raises(EmutraceError, match="arch/x86/boot/bzImage"):
        open_kernel(vmlinux(tmp_path)).bootable()
    note = tmp_path / "note.s"
    note.write_text('.section .note.Xen,"a",@note\n.long 4, 4, 18\n.asciz "Xen"\n.long 0\n')
    file = vmlinux(tmp_path, note)
    assert open_kernel(file).bootable() == file


def test_a_bzimage_of_unknown_compression_is_named_by_its_vmlinux(open_kernel, tmp_path):
    kernel = open_kernel(bzimage(b"\x89LZO" + bytes(99)))
    assert (kernel.machine, kernel.release, kernel.has_symbols) == (62, "5.10.0-tiny", False)
    assert kernel.bootable() == tmp_path / "kernel"
    assert kernel.slide_of(kernel.text[0], bytes(32)) is None
    named = open_kernel(tmp_path / "kernel", vmlinux(tmp_path))
    assert named.function_at(named.address_of("start_kernel"))[0].name == "start_kernel"


@pytest.mark.parametrize("build_id", ["-Wl,--build-id", "-Wl,--build-id=none"])
def test_the_vmlinux_must_be_of_the_same_build(open_kernel, tmp_path, build_id):
    file = vmlinux(tmp_path, "-g", build_id)
    image = bzimage(gzip.compress(file.read_bytes()))
    kernel = open_kernel(image, file)
    ((source,),) = kernel.sources([kernel.address_of("start_kernel")])
    assert kernel.has_sources
    assert (source.function, source.line) == ("start_kernel", made_up.SOURCE.count("\n"))
    with pytest.raises(EmutraceError, match="not from the same build"):
        open_kernel(image, vmlinux(tmp_path, build_id, build="2"))
    with pytest.raises(EmutraceError, match="no ELF file"):
        open_kernel(image, tmp_path / "script")


@pytest.mark.parametrize("flag", ["-gdwarf-4", "-gdwarf-5", "-gbtf"])
def test_types(open_kernel, tmp_path, flag):
    kernel = open_kernel(vmlinux(tmp_path, flag))
    paths = ["flags", "low", "usage.counter", "whole", "comm", "grid", "bit", "flags.x", ""]
    places = [(0, 8), (16, 2), (20, 4), (16, 8), (24, 16), (44, 24), None, None, None]
    assert kernel.has_types
    assert [kernel.offset_of("task_struct", path) for path in paths] == places
    assert [kernel.size_of(name) for name in ("task_struct", "atomic_t", "state")] == [72, 4, None]
    assert kernel.enumerators("state").items() > {0: "RUNNING", 4: "STOPPED"}.items()
    assert kernel.enumerators("task_struct") == {}


def test_what_is_no_kernel_is_refused(open_kernel, tmp_path):
    os.mkfifo("pipe")
    for file in (b"", b"MZ" + bytes(9999), gzip.compress(b"text"), Path("/bin/sh")):
        with pytest.raises(EmutraceError, match="is no Linux kernel"):
            open_kernel(file)
    for file in (tmp_path / "missing", tmp_path / "pipe", tmp_path):
        with pytest.raises(EmutraceError, match="cannot read"):
            open_kernel(file)
    with pytest.raises(EmutraceError, match="cut short"):
        open_kernel(bzimage(bytes(99))[:-1])


@pytest.mark.parametrize("kind", ["Image", "-g", "-gbtf"])
def test_damage_gives_an_error_or_fewer_answers(open_kernel, tmp_path, kind):
    whole = made_up.image() if kind == "Image" else vmlinux(tmp_path, kind).read_bytes()
    first = made_up.DATA if kind == "Image" else 0
    used = [at for at in range(first, len(whole)) if whole[at]]
    dice, opened = random.Random(1), 0
    for _ in range(int(os.environ.get("EMUTRACE_DAMAGE_ROUNDS", 40))):
        data = bytearray(whole[: dice.choice([len(whole)] * 5 + used[::499])])
        for at in dice.sample(used, dice.choice([1, 3, 20])):
            data[at : at + 1] = dice.choice([b"\0", b"\xff", dice.randbytes(1)])
        try:
            kernel = open_kernel(data)
        except EmutraceError as error:
            assert "\n" not in str(error)
            continue
        opened += 1
        start = kernel.text[0]
        assert kernel.function_at(start)[1] > start
        kernel.functions_starting("s"), kernel.sources([start]), kernel.slide_of(start, bytes(16))
        kernel.offset_of("task_struct", "usage.counter"), kernel.enumerators("state")
        assert ModuleFinder(kernel, 0).at(start, lambda address, size: None) is None
        kernel.close()
    assert opened


def test_a_second_opening_reads_only_the_cache(open_kernel, tmp_path):
    image = made_up.image()
    open_kernel(gzip.compress(image)).bootable()
    kernel = open_kernel(tmp_path / "kernel")
    (tmp_path / "kernel").unlink()
    assert kernel.function_at(kernel.address_of("copy"))[0].name == "copy"
    assert kernel.offset_of("task_struct", "comm")
    assert kernel.slide_of(BASE + 0x1234, image[0x1234:0x1254]) == 0
    assert kernel.bootable().read_bytes() == image


def test_a_rebuilt_kernel_replaces_its_entry(open_kernel, cache_folder):
    open_kernel(made_up.image())
    kernel = open_kernel(made_up.image(symbols=[(0, "Tnew"), *made_up.SYMBOLS]) + bytes(8))
    assert kernel.address_of("new") == BASE
    assert len(list(cache_folder.rglob("facts"))) == 1


def test_a_damaged_cache_is_made_again(open_kernel, tmp_path, cache_folder):
    image = made_up.image()
    open_kernel(image)
    for file in filter(os.path.isfile, cache_folder.rglob("*")):
        if file.name != "facts":
            os.truncate(file, 50)
    kernel = open_kernel(tmp_path / "kernel")
    assert kernel.slide_of(BASE + 0x1234, image[0x1234:0x1254]) == 0
    assert kernel.address_of("copy") == BASE + 0x100


def test_without_a_cache_copies_last_until_close(open_kernel, cache_folder):
    cache_folder.write_text("A file, which not even root can use as a folder.")
    image = made_up.image()
    kernel = open_kernel(gzip.compress(image))
    copy = kernel.bootable()
    assert copy.read_bytes() == image
    assert kernel.slide_of(BASE + 0x1234, image[0x1234:0x1254]) == 0
    kernel.close()
    assert not copy.exists()
