import io
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from emutrace.provision.guest_files import cpio
from emutrace.replay import bundle, unbundling
from emutrace.replay.manifest import BadBundle
from emutrace.symbols import elf
from tests.fuzz.targets.bundle import HARDWARE, bundle_of
from tests.support.caps import capped
from tests.symbols.kernel.made_up import image

FILES = dict.fromkeys(bundle.REQUIRED, b"content")
ZEROS = bytes(70 << 20)


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(data):
        (tmp_path / "given").write_bytes(data)
        with (tmp_path / "given").open("rb") as file:
            return bundle.read_bundle(file, "given", tmp_path)[1]

    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))
    return read


def test_a_member_that_grows_too_much_is_refused_and_leaves_nothing(read, tmp_path):
    bomb = bundle_of({**FILES, "kernel": ZEROS})
    with capped(32), pytest.raises(BadBundle, match=r"damaged \(kernel\)"):
        read(bomb)
    assert not list((tmp_path / "cache/bundled").iterdir())


def test_no_member_may_pass_the_largest_size(read, monkeypatch):
    monkeypatch.setattr(bundle, "LARGEST_CONTENTS", 1 << 20)
    with capped(32), pytest.raises(BadBundle, match=r"damaged \(kernel\)"):
        read(bundle_of({**FILES, "kernel": ZEROS[: 2 << 20]}))


@pytest.mark.parametrize("depth", [33, 100_000])
def test_a_deep_manifest_is_refused(read, depth):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as deep:
        deep.writestr(bundle.MANIFEST, f'{{"format_version":1,"a":{"[" * depth}{"]" * depth}}}')
    with capped(32), pytest.raises(BadBundle, match=r"damaged \((a|JSON)\)"):
        read(file.getvalue())


def test_programs_past_the_limit_are_left_without_names(tmp_path, monkeypatch):
    monkeypatch.setattr(unbundling, "MOST_PROGRAMS", 20)  # Some disks take minutes over 32,768.
    program = cpio.regular_file(elf.MAGIC)
    with (tmp_path / "payload").open("wb") as archive:
        cpio.write_archive(archive, {f"/{n}": program for n in range(1000)})
    (tmp_path / "kernel").write_bytes(image())
    members = {name: tmp_path / name for name in ("kernel", "payload")}
    with capped(200), ExitStack() as resources:
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        unbundling._software(members, {"kernel": "0"}, scratch, resources)
        assert len(list(scratch.iterdir())) == 20


def test_the_writer_pads_such_a_member(read, monkeypatch):
    writers = {name: lambda file: file.write(b"content") for name in FILES}
    writers["payload"] = lambda file: file.write(ZEROS)
    monkeypatch.setattr(bundle, "_members", lambda guest: writers.items())
    qemu = SimpleNamespace(version="7.2.0")
    guest = SimpleNamespace(command=("a",), seed=1, tick_limit=0, qemu=qemu, hardware=HARDWARE)
    guest.variables = ()
    bundle.write_bundle(file := io.BytesIO(), guest, 1, None)
    assert read(file.getvalue())["payload"].read_bytes() == ZEROS


def test_any_byte_of_the_directory_may_be_wrong(read):
    whole = bundle_of(FILES)
    refusals = 0
    for at in range(whole.index(b"PK\1\2"), len(whole)):
        try:
            members = read(whole[:at] + bytes([whole[at] ^ 0xF0]) + whole[at + 1 :])
        except BadBundle:
            refusals += 1
        else:
            assert {name: path.read_bytes() for name, path in members.items()} == FILES
    assert refusals
