import gzip
import io
import lzma
import subprocess
from pathlib import Path

import pytest
import zstandard

from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError
from emutrace.provision.guest_files.initramfs import write_initramfs
from emutrace.provision.guest_files.kernel_modules import resolve_modules
from emutrace.provision.guest_files.payload import module_entries

KERNEL = Path("kernel")
COMPRESSORS = {".xz": lzma.compress, ".gz": gzip.compress, ".zst": zstandard.compress}


@pytest.fixture
def module(compile_c):
    def build(name, /, **information):
        text = "".join(f'"{key}={value}\\0"' for key, value in information.items())
        source = f'__attribute__((section(".modinfo"))) const char info[] = {text} "";'
        path = compile_c(by_name("x86_64"), name, "-c", source=source)
        image = path.read_bytes()
        path.write_bytes(COMPRESSORS.get(path.suffix, bytes)(image))
        return image

    return build


def names(*arguments, **options):
    return [found.name for found in resolve_modules(*arguments, **options)]


def test_dependencies_come_first_decompressed_and_built_in_ones_not_at_all(module):
    images = [
        module("kernel/crypto/crc_generic.ko"),
        module("kernel/lib/low-level.ko.gz", depends="core", softdep="pre: crc post: late"),
        module("kernel/extra/middle.ko.zst", depends="low-level"),
        module("kernel/fs/top_fs.ko.xz", depends="middle,low_level"),
    ]
    Path("kernel/modules.builtin").write_text("kernel/core.ko\n")
    Path("kernel/modules.order").write_text("fs/top_fs.o\nlib/low-level.ko\n")
    found = resolve_modules(KERNEL, ["core", "top-fs", "middle"])
    assert [each.name for each in found] == ["crc_generic", "low_level", "middle", "top_fs"]
    assert [each.read() for each in found] == images

    file = io.BytesIO()
    write_initramfs(file, Path("/bin/true"), b"", found)
    listed = subprocess.check_output(["cpio", "-t", "--quiet", "*.ko"], input=file.getvalue())
    assert [Path(line).stem for line in listed.decode().split()] == [
        *("00-crc_generic", "01-low_level", "02-middle", "03-top_fs")
    ]


def test_a_file_replaces_the_kernels_own_and_finds_its_neighbours(module):
    module("kernel/driver.ko")
    module("kernel/bus.ko")
    module("mine/helper.ko", depends="bus")
    module("mine/renamed.ko", name="driver", depends="helper")
    found = resolve_modules(KERNEL, ["driver", "mine/renamed.ko"])
    assert [each.path.stem for each in found] == ["bus", "helper", "renamed"]
    before = found[-1].identity
    module("mine/renamed.ko", name="driver", depends="helper,bus")
    assert found[-1].identity != before


def test_missing_modules_are_explained_unless_optional(module):
    module("kernel/overlay.ko")
    module("kernel/needy.ko", depends="overlay,gone")
    with pytest.raises(
        EmutraceError, match=r"overly is not among the kernel.s: did you mean overlay\?"
    ):
        names(KERNEL, ["overly"])
    with pytest.raises(EmutraceError, match="gone, which needy needs, is not among"):
        names(KERNEL, ["needy"])
    with pytest.raises(EmutraceError, match="no modules were found beside the kernel"):
        names(None, ["overlay"])
    assert names(KERNEL, ["overly", "needy"], optional=True) == []
    assert names(None, ["overlay"], optional=True) == []


@pytest.mark.parametrize("name", ["bad.ko", "bad.ko.xz", "bad.ko.gz", "bad.ko.zst"])
def test_damaged_and_absent_files_are_refused(name, module):
    with pytest.raises(EmutraceError, match="can't be read"):
        names(None, [name])
    module(name)
    Path(name).write_bytes(Path(name).read_bytes()[:100])
    with pytest.raises(EmutraceError, match=r"is damaged|is no kernel module"):
        names(None, [name])


def test_a_payload_takes_only_modules_of_its_architecture(module):
    module("mine.ko")
    modules = resolve_modules(None, ["mine.ko"])
    entries = module_entries(modules, by_name("x86_64"))
    assert entries["/lib/modules/mine.ko"].content == Path("mine.ko").read_bytes()
    with pytest.raises(EmutraceError, match=r"mine\.ko is not for aarch64"):
        module_entries(modules, by_name("aarch64"))
