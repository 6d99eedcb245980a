"""Layers add up as the OCI image specification says, and stay inside the cache."""

import os
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from emutrace.base.errors import EmutraceError
from emutrace.provision.container import BadImage, EntryKind, limits, open_image
from tests.support.images import MTIME, file, folder, hard_link, member, saved, symlink, tar


def unpacked(*layers):
    return open_image(saved(*(tar(*layer) for layer in layers)))


def names(image):
    """The paths below the root, on which the disk and the list must agree."""
    listed = [entry.path for entry in image.entries()][1:]
    assert sorted(listed) == sorted(f"/{p.relative_to(image.root)}" for p in image.root.rglob("*"))
    return " ".join(listed)


def test_a_whiteout_hides_a_file_or_a_folder_of_lower_layers_only():
    lower = [file("a/x"), file("b"), file("c"), file("kept")]
    upper = [file(".wh.a"), file(".wh.b"), file("c", b"new"), file(".wh.c"), file("no/.wh.such")]
    image = unpacked(lower, upper)
    assert names(image) == "/c /kept"
    assert image.locate("/c").read_bytes() == b"new"


@pytest.mark.parametrize("place", [0, 3])
def test_an_opaque_folder_hides_all_below_wherever_its_marker_stands(place):
    upper = [folder("a"), folder("a/b"), file("a/b/new")]
    upper.insert(place, file("a/.wh..wh..opq"))
    assert names(unpacked([file("a/b/old"), file("a/gone")], upper)) == "/a /a/b /a/b/new"


def test_an_opaque_folder_in_place_of_a_link_spares_the_links_target():
    lower = [file("usr/lib/libc"), symlink("lib", "usr/lib")]
    image = unpacked(lower, [folder("lib"), file("lib/.wh..wh..opq")])
    assert names(image) == "/lib /usr /usr/lib /usr/lib/libc"


def test_folders_merge_and_all_else_is_replaced():
    lower = [file("merged/x"), file("was_folder/x"), file("was_file"), symlink("was_link", "x")]
    upper = [folder("merged", 0o750), file("was_folder"), folder("was_file"), file("was_link")]
    image = unpacked(lower, upper)
    assert names(image) == "/merged /merged/x /was_file /was_folder /was_link"
    assert image.locate("merged").stat().st_mode == stat.S_IFDIR | 0o750
    assert image.locate("was_file").is_dir() and image.locate("was_folder").is_file()


def test_hard_links_share_an_inode_and_outlive_their_source():
    lower = [file("a", b"old"), hard_link("b", "a"), hard_link("c", "./a")]
    image = unpacked(lower, [hard_link("d", "/b"), file("a", b"new"), file(".wh.c")])
    _, a, b, d = image.entries()
    assert (a.links, b.links, d.links) == (1, 2, 2)
    assert a.inode != b.inode == d.inode
    assert [image.locate(name).read_bytes() for name in "abd"] == [b"new", b"old", b"old"]
    assert image.locate("b").samefile(image.locate("d"))
    assert image.locate("b").stat().st_nlink == 2


def test_entries_state_what_the_disk_does_not():
    odd = os.fsdecode(b"caf\xe9\n")
    image = unpacked(
        [
            member("sda", tarfile.BLKTYPE, mode=0o660, gid=6, devmajor=8, devminor=1),
            member("null", tarfile.CHRTYPE, mode=0o666, devmajor=1, devminor=3),
            member("pipe", tarfile.FIFOTYPE, mode=0o600),
            folder("shut", 0o000),
            file("shut/secret", b"text", 0o000, uid=70000, gid=42),
            file("su", mode=0o6755),
            symlink(odd, "/shut//secret"),
        ]
    )
    stated = {entry.path: entry for entry in image.entries()}
    assert {
        path: (e.kind, e.mode, e.uid, e.gid, e.major, e.minor) for path, e in stated.items()
    } == {
        "/": (EntryKind.FOLDER, 0o755, 0, 0, 0, 0),
        f"/{odd}": (EntryKind.SYMLINK, 0o777, 0, 0, 0, 0),
        "/null": (EntryKind.CHARACTER_DEVICE, 0o666, 0, 0, 1, 3),
        "/pipe": (EntryKind.FIFO, 0o600, 0, 0, 0, 0),
        "/sda": (EntryKind.BLOCK_DEVICE, 0o660, 0, 6, 8, 1),
        "/shut": (EntryKind.FOLDER, 0o000, 0, 0, 0, 0),
        "/shut/secret": (EntryKind.FILE, 0o000, 70000, 42, 0, 0),
        "/su": (EntryKind.FILE, 0o6755, 0, 0, 0, 0),
    }
    assert (stated[f"/{odd}"].target, stated["/shut/secret"].size) == ("/shut//secret", 4)
    assert image.locate(odd).read_bytes() == b"text"
    on_disk = {name: image.locate(name).stat() for name in ("shut", "shut/secret", "su")}
    assert [stat.S_IMODE(each.st_mode) for each in on_disk.values()] == [0o700, 0o400, 0o755]
    assert {each.st_mtime for each in on_disk.values()} == {MTIME}
    assert not image.locate("null").exists()


def test_links_and_dots_lead_nowhere_outside_the_root(tmp_path):
    outside = Path(tmp_path, "outside")
    outside.mkdir()
    (outside / "ours").write_text("untouched")
    up = "../" * 20
    lower = [symlink("absolute", outside), symlink("relative", f"{up}{outside}")]
    upper = [
        *(file(f"{way}/{n}") for n, way in enumerate(["absolute", "relative", f"{up}{outside}"])),
        file(f"{outside}/3"),
        symlink("direct", outside / "ours"),
        file("direct", b"changed"),
        *(file(f"absolute/.wh.{name}") for name in ("ours", ".wh..opq", "..", ".", "")),
    ]
    image = unpacked(lower, upper)
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("ours", "untouched")]
    assert image.locate("/relative") == image.locate("absolute") == Path(f"{image.root}{outside}")
    assert sorted(each.name for each in image.locate("absolute").iterdir()) == [*"0123"]
    with pytest.raises(BadImage, match="no file of the image"):
        unpacked(lower, [hard_link("copy", "absolute/ours")])


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [
        ([folder("a"), hard_link("b", "a")], "no file of the image"),
        ([file("a"), file("a/b")], "inside something that is no folder"),
        ([symlink("a", "b"), symlink("b", "a"), file("a/c")], "loop of symbolic links"),
        ([symlink(".", "/etc")], "root is no folder"),
        ([symlink("a", "")], "no target"),
        ([file("é\0")], "null byte"),
        ([file("a", uid=2**40)], "impossible"),
        ([member("a", b"Z")], "unknown type"),
        ([file("a/" * 300)], "more than 256 folders"),
        ([file("a" * 5000)], "more than 4,095 bytes"),
        ([file("a" * 300)], "more than 255 bytes"),
        ([file("a", pax_headers={"comment": "x" * (17 << 20)})], "bytes in one tar header"),
    ],
)
def test_a_malformed_layer_is_refused_and_leaves_nothing(layer, complaint, cache):
    with pytest.raises(EmutraceError, match=f"^image image.tar.*{complaint}.*: "):
        unpacked([file("fine")], layer)
    assert all(each.name.endswith("-lock") for each in (cache / "images").iterdir())


def test_a_bad_header_is_not_taken_for_the_end_of_a_layer():
    layer = tar(file("first"), file("second"))
    with pytest.raises(BadImage, match="layer 1 is cut short or damaged"):
        open_image(saved(layer.replace(b"second", b"SECOND")))
    with pytest.raises(BadImage, match="layer 1 is cut short or damaged"):
        open_image(saved(layer[:512] + bytes(512) + layer[512:]))
    assert names(open_image(saved(layer[:1024]))) == "/first /second"  # The end mark is optional.


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 25_000)])
def test_limits_count_all_layers_together(limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    layers = [[file(name, bytes(8000))] for name in "abcd"]
    assert names(unpacked(*layers[:3])) == "/a /b /c"
    with pytest.raises(BadImage, match=f"more than {value:,} "):
        unpacked(*layers)


@pytest.mark.parametrize("padding", [0, 100])
def test_a_layer_may_end_without_padding_but_not_within_a_file(padding):
    layer = tar(file("last", b"text"))
    assert open_image(saved(layer[: 516 + padding])).locate("last").read_bytes() == b"text"
    for size in (515, 1024 + 200):
        with pytest.raises(BadImage, match="cut short"):
            open_image(saved((layer[:1024] + layer)[:size]))


@pytest.mark.parametrize(
    "options",
    [
        "--format=v7",
        "--format=gnu --sparse",
        "--format=gnu --incremental",  # Its headers have times where others have a name.
        "--format=posix --sparse",
        "--format=posix --pax-option=path=elsewhere",  # A global header.
    ],
)
def test_the_dialects_of_tar(options):
    with Path("holes").open("wb") as holes:
        holes.seek(1 << 16)
        holes.write(b"end")
    image = open_image(saved(subprocess.check_output(["tar", "-c", *options.split(), "holes"])))
    assert names(image) == "/holes"
    assert image.locate("holes").read_bytes() == Path("holes").read_bytes()


def test_an_empty_extended_field_changes_nothing():
    _, entry = unpacked([file("a", uid=5, pax_headers={"path": "", "uid": ""})]).entries()
    assert (entry.path, entry.uid) == ("/a", 5)


def test_an_implied_folder_hides_a_lower_file():
    assert names(unpacked([file("a")], [file("a/b/c")])) == "/a /a/b /a/b/c"


def test_aufs_keeps_linked_files_aside():
    image = unpacked([file(".wh..wh.plnk/1.2", b"text"), hard_link("a", ".wh..wh.plnk/1.2")])
    assert (names(image), image.locate("a").read_bytes()) == ("/a", b"text")
