"""GNU cpio is the reference."""

import io
import os
import stat
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from emutrace.base.errors import EmutraceError
from emutrace.provision.guest_files import cpio


def archive(entries):
    file = io.BytesIO()
    cpio.write_archive(file, entries)
    assert file.tell() == cpio.archive_size(entries)
    return file.getvalue()


def test_every_kind_of_entry_is_listed_sorted_with_its_parents():
    Path("host").write_bytes(b"12345")
    entries = {
        "/z/link": cpio.symlink("../a b"),
        "/dev/vda": cpio.Entry(stat.S_IFBLK | 0o660, device=(254, 0)),
        "/dev/null": cpio.character_device(1, 3),
        "/a b": cpio.regular_file(Path("host"), 0o4755),
        "/z": cpio.folder(0o700),
    }
    listing = subprocess.check_output(
        ["cpio", "-tvn", "--quiet"], input=archive(entries), env={"TZ": "UTC"}
    )
    assert [" ".join(line.split()) for line in listing.decode().splitlines()] == [
        "-rwsr-xr-x 1 0 0 5 Jan 1 2020 a b",
        "drwxr-xr-x 1 0 0 0 Jan 1 2020 dev",
        "crw-rw-rw- 1 0 0 1, 3 Jan 1 2020 dev/null",
        "brw-rw---- 1 0 0 254, 0 Jan 1 2020 dev/vda",
        "drwx------ 1 0 0 0 Jan 1 2020 z",
        "lrwxrwxrwx 1 0 0 6 Jan 1 2020 z/link -> ../a b",
    ]


def test_names_and_contents_of_every_alignment_survive():
    names = [os.fsdecode(b"\xff" + b"n" * length) for length in range(4)]
    files = {f"{name}{size}": os.urandom(size) for name in names for size in range(5)}
    entries = {f"/{name}": cpio.regular_file(content) for name, content in files.items()}
    subprocess.run(["cpio", "-i", "--quiet"], input=archive(entries), check=True)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == files
    assert archive(dict(reversed(entries.items()))) == archive(entries)


def test_a_large_file_is_streamed_and_a_larger_one_refused():
    Path("big").touch()
    os.truncate("big", 256 << 20)
    tracemalloc.start()
    with Path(os.devnull).open("wb") as file:
        cpio.write_archive(file, {"/big": cpio.regular_file(Path("big"))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
    os.truncate("big", 4 << 30)
    with pytest.raises(EmutraceError, match="4 GiB or more"):
        cpio.regular_file(Path("big"))


@pytest.mark.parametrize("later", [b"1", b"123"])
def test_a_file_that_changes_size_is_an_error(later):
    Path("log").write_bytes(b"12")
    entries = {"/log": cpio.regular_file(Path("log"))}
    Path("log").write_bytes(later)
    with pytest.raises(EmutraceError, match="changed while it was copied"):
        archive(entries)
