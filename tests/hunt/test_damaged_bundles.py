import io
from types import SimpleNamespace

import pytest

from emutrace.tracing.hunt import bundle
from emutrace.tracing.hunt.manifest import BadBundle
from tests.fuzz.targets.bundle import HARDWARE, bundle_of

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
    with pytest.raises(BadBundle, match=r"damaged \(kernel\)"):
        read(bundle_of({**FILES, "kernel": ZEROS}))
    assert not list((tmp_path / "cache/bundled").iterdir())


def test_the_writer_pads_such_a_member(read, monkeypatch):
    writers = {name: lambda file: file.write(b"content") for name in FILES}
    writers["payload"] = lambda file: file.write(ZEROS)
    monkeypatch.setattr(bundle, "_members", lambda guest: writers.items())
    qemu = SimpleNamespace(version="7.2.0")
    guest = SimpleNamespace(command=("a",), seed=1, tick_limit=0, qemu=qemu, hardware=HARDWARE)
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
