"""Finding the image in an archive, checking it, and unpacking it only once."""

import bz2
import gzip
import json
import lzma
import platform
import subprocess
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from emutrace.arch import ALL, by_name
from emutrace.base.errors import EmutraceError, ProgramNotFound
from emutrace.provision.container import BadImage, User, open_image
from tests.support import images
from tests.support.images import Layout, file, saved, symlink, tar, write_archive, write_folder

LAYER = tar(file("greeting", b"hello"))


def greeting(image):
    return image.locate("greeting").read_text()


@pytest.mark.parametrize("write", [write_archive, write_folder])
@pytest.mark.parametrize("packing", ["", "gzip", "zstd"])
def test_oci_layouts_open(write, packing):
    layout = Layout()
    image = open_image(write("oci", layout.files(layout.image(LAYER, b"", packing=packing))))
    assert (greeting(image), image.arch.name) == ("hello", "aarch64")
    assert image.digest == images.digest(images.config([LAYER, b""]))


@pytest.mark.parametrize("compress", [gzip, zstandard, lzma, bz2])
def test_a_compressed_archive_is_read_once_until_it_changes(compress):
    for text in ("first", "the second"):
        plain = Path(saved(tar(file("greeting", text.encode())))).read_bytes()
        Path("packed").write_bytes(compress.compress(plain))
        first, second = [], []
        assert greeting(open_image("packed", None, first.append)) == text
        assert greeting(open_image("packed", None, second.append)) == text
        assert first and not second


def test_an_archive_may_come_through_a_pipe():
    with subprocess.Popen(["cat", saved(LAYER)], stdout=subprocess.PIPE) as cat:
        assert greeting(open_image(f"/dev/fd/{cat.stdout.fileno()}")) == "hello"


def test_one_digest_is_unpacked_once_from_any_source_even_side_by_side():
    layout, steps = Layout(), []
    sources = [saved(LAYER), write_folder("oci", layout.files(layout.image(LAYER)))] * 3
    with ThreadPoolExecutor(len(sources)) as pool:
        roots = set(pool.map(lambda ref: open_image(ref, None, steps.append).root, sources))
    assert len(roots) == steps.count("unpacking layer 1 of 1") == 1


def test_docker_save_links_a_repeated_layer():
    files = images.docker_files(LAYER, tar(file(".wh.greeting")), LAYER)
    del files["2/layer.tar"]
    members = [file(f"./{name}", contents) for name, contents in files.items()]
    Path("image.tar").write_bytes(tar(*members, symlink("2/layer.tar", "../0/layer.tar")))
    assert greeting(open_image("image.tar")) == "hello"


def test_a_large_file_is_not_held_in_memory():
    layout, size = Layout(), 64 << 20
    top = layout.image(tar(file("large", bytes(size))), packing="zstd")
    ref = write_archive("image.tar", layout.files(top))
    tracemalloc.start()
    image = open_image(ref)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert image.locate("large").stat().st_size == size > 2 * peak
    image.locate("large").unlink()  # Pytest would keep it.


def index_of(*platforms):
    layout = Layout()
    each = [layout.image(tar(file("greeting", p.encode())), platform=p) for p in platforms]
    not_pulled = {**each[0], "digest": images.digest(b"absent")}
    unknown = layout.blob("unknown", b"\xff")
    return write_archive("image.tar", layout.files(layout.index(not_pulled, unknown, *each)))


def test_a_variant_may_be_stated_only_by_the_index():
    layout, listed = Layout(), []
    for variant in ("v5", "v7"):
        each = layout.image(tar(file("greeting", variant.encode())), platform="linux/arm")
        listed.append({**each, "platform": {**each["platform"], "variant": variant}})
    ref = write_archive("image.tar", layout.files(layout.index(*listed)))
    assert greeting(open_image(ref)) == "v7"


@pytest.mark.parametrize("fault", ["no manifests", "wrong layers"])
def test_dockers_own_list_serves_where_its_index_is_wrong(fault):
    layout = Layout()
    files = layout.files(layout.image(LAYER, packing="zstd"))
    del files[images.blob_name(zstandard.compress(LAYER))]
    if fault == "no manifests":
        files["index.json"] = b'{"schemaVersion": 2, "manifests": null}'
    ref = write_archive("image.tar", files | images.docker_files(LAYER))
    assert greeting(open_image(ref)) == "hello"


def test_an_index_is_chosen_from_by_architecture():
    others = ("unknown/unknown", "windows/amd64", "linux/arm/v6", "linux/amd64/v3")
    ref = index_of(*others, *(f"linux/{arch.docker}" for arch in ALL))
    for arch in ALL:
        assert greeting(open_image(ref, arch.name)) == f"linux/{arch.docker}"
    assert open_image(ref).arch is by_name(platform.machine())
    assert open_image(index_of("unknown/unknown", "linux/s390x")).arch.name == "s390x"


@pytest.mark.parametrize(
    ("platforms", "arch", "complaint"),
    [
        (["linux/s390x", "linux/riscv64"], None, "linux/riscv64, linux/s390x: choose one with"),
        (["linux/s390x"], "arm64", "for linux/s390x, not aarch64"),
        (["linux/ppc64le"], None, "linux/ppc64le, which is not supported"),
    ],
)
def test_a_missing_architecture_is_told_with_those_there_are(platforms, arch, complaint):
    with pytest.raises(EmutraceError, match=complaint):
        open_image(index_of(*platforms), arch)


def test_two_images_in_one_archive_are_not_guessed_between():
    layout = Layout()
    one, other = layout.image(LAYER), layout.image(LAYER, Cmd=["other"])
    assert greeting(open_image(write_archive("two-tags", layout.files(one, one)))) == "hello"
    with pytest.raises(EmutraceError, match="several images for linux/arm64"):
        open_image(write_archive("two-images", layout.files(one, other)))


def test_an_unknown_kind_of_digest_matters_only_where_it_must_be_checked():
    layout = Layout()
    layer = {**layout.blob("layer.v1.tar", LAYER), "digest": "blake3:" + "0" * 64}
    stated = layout.blob("config.v1+json", images.config([LAYER], "linux/s390x"))
    other = layout.document("manifest.v1+json", config=stated, layers=[layer])
    files = layout.files(other, {**other, "digest": "a+b:C="}, layout.image(LAYER))
    ref = write_archive("image.tar", {**files, "blobs/blake3/" + "0" * 64: LAYER})
    assert greeting(open_image(ref, "arm64")) == "hello"
    with pytest.raises(BadImage, match="no SHA-256 or SHA-512 digest"):
        open_image(ref, "s390x")
    with pytest.raises(BadImage, match="is no digest"):
        open_image(write_archive("image.tar", layout.files({**other, "digest": "a:../../b"})))


def test_a_root_that_is_not_made_of_layers_is_refused():
    layout = Layout()
    stated = layout.blob("config.v1+json", images.config([]).replace(b"layers", b"layers+base"))
    files = layout.files(layout.document("manifest.v1+json", config=stated, layers=[]))
    with pytest.raises(BadImage, match=r"unknown type 'layers\+base'"):
        open_image(write_archive("image.tar", files))


def test_every_blob_is_checked_against_its_digest():
    layout = Layout()
    oci, docker = layout.files(layout.index(layout.image(LAYER))), images.docker_files(LAYER)
    for files, names in ((oci, layout.blobs), (docker, docker.keys() - {"manifest.json"})):
        for name in names:
            with pytest.raises(BadImage, match="does not match its digest"):
                open_image(write_archive("image.tar", {**files, name: files[name] + b"\0"}))


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (b"", "cut short or damaged"),
        (b"text" * 300, "cut short or damaged"),
        (gzip.compress(LAYER)[:-20], "cut short or damaged"),
        (LAYER, "not `docker export`"),
        (tar(file("manifest.json", b"{")), "is not JSON"),
        (tar(file("manifest.json", b"[]")), "holds no image"),
        (tar(file("manifest.json", b'[{"Config": "../../etc/passwd"}]')), "lacks"),
    ],
    ids=range(7),
)
def test_what_is_no_image_is_refused(contents, complaint):
    Path("image.tar").write_bytes(contents)
    with pytest.raises(BadImage, match=complaint):
        open_image("image.tar")


KEYS = st.sampled_from(["config", "Env", "Cmd", "User", "WorkingDir", "rootfs", "diff_ids", "os"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["", "a=b", "\0", "\ud800", "../x", "linux"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@settings(suppress_health_check=list(HealthCheck))
@given(st.dictionaries(KEYS, VALUES, max_size=2), st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_configuration_opens_or_is_refused_in_our_words(top, process):
    stated = {**json.loads(images.config([LAYER], **process)), **top}
    listed = [{"Config": "config", "Layers": ["layer"]}]
    documents = {"config": stated, "manifest.json": listed}
    files = {name: json.dumps(value).encode() for name, value in documents.items()}
    try:
        image = open_image(write_archive("image.tar", {**files, "layer": LAYER}))
        assert "\0" not in "".join((*image.environment.values(), *image.command(["given"])))
    except EmutraceError as error:
        assert ": " in str(error)


def test_a_name_goes_to_the_engine_even_if_a_folder_has_it():
    Path("debian").mkdir()
    with pytest.raises(EmutraceError, match=r"no Docker engine answers \(No such file"):
        open_image("debian")
    with pytest.raises(EmutraceError, match="check the path"):
        open_image("debian.tar")
    with pytest.raises(EmutraceError, match="neither a file nor an image's name"):
        open_image("a/../../containers?all")


@pytest.mark.parametrize(
    ("process", "words", "entrypoint", "expected"),
    [
        ({"Cmd": ["a", "b"]}, [], None, "a b"),
        ({"Cmd": ["a", "b"]}, ["c"], None, "c"),
        ({"Entrypoint": ["e", "f"], "Cmd": ["a"]}, [], None, "e f a"),
        ({"Entrypoint": ["e", "f"], "Cmd": ["a"]}, ["c"], None, "e f c"),
        ({"Entrypoint": ["e", "f"], "Cmd": ["a"]}, [], "g", "g"),
        ({"Entrypoint": ["e", "f"], "Cmd": ["a"]}, ["c"], "", "c"),
        ({"Entrypoint": [""], "Cmd": ["a"]}, [], None, "a"),
    ],
)
def test_the_command_is_that_of_docker_run(process, words, entrypoint, expected):
    assert " ".join(open_image(saved(LAYER, **process)).command(words, entrypoint)) == expected


def test_an_image_that_states_nothing_gets_dockers_defaults():
    image = open_image(saved(LAYER, WorkingDir="/"))
    assert (image.user, image.working_directory) == (User(0, 0, "/", (0,)), None)
    assert image.environment.keys() == {"PATH", "HOME"}
    with pytest.raises(ProgramNotFound, match="give a PROGRAM"):
        image.command([])


def test_the_user_is_looked_up_in_the_image():
    accounts = tar(
        file("etc/passwd", b"bad\nci:x:7:8::/home/ci:\n short:x:3:4"),
        file("etc/group", b"g:x:9:\n#off:x:1:ci\nsudo:x:27:other,ci\nnear:x:28:cia"),
    )
    expected = {
        "ci": (7, 8, "/home/ci", (8, 27)),
        "7": (7, 8, "/home/ci", (8, 27)),
        "7:g": (7, 9, "/home/ci", (9,)),
        "5:6": (5, 6, "/", (6,)),
        "short": (3, 4, "/", (4,)),
    }
    for stated, user in expected.items():
        assert open_image(saved(accounts, User=stated)).user == User(*user)
    with pytest.raises(BadImage, match="user nobody, which it does not define"):
        _ = open_image(saved(accounts, User="nobody")).user


def test_json_is_read_as_loosely_as_go_reads_it():
    stated = {
        "RootFS": {"type": "layers", "diff_ids": [images.digest(LAYER)]},
        "Config": {"cmd": "one word", "env": ["A=?", "HOME="], "Volumes": {"/var/data": {}}},
    }
    files = {
        "manifest.json": b'[{"config": "config", "layers": ["layer"]}]',
        "config": json.dumps(stated).encode().replace(b"?", b"\xff"),
        "layer": LAYER,
    }
    image = open_image(write_archive("image.tar", files))
    assert (image.arch, image.command([])) == (by_name(platform.machine()), ("one word",))
    assert (image.environment["A"], image.environment["HOME"]) == ("\ufffd", "/")
    assert image.locate("/var/data").is_dir()


def test_an_archive_may_end_without_padding_but_not_within_a_file():
    path = Path(saved(LAYER))
    with tarfile.open(path) as archive:
        last = archive.getmembers()[-1]
    whole = path.read_bytes()[: last.offset_data + last.size]
    assert len(whole) % 512
    path.write_bytes(whole[:-1])
    with pytest.raises(BadImage, match="cut short"):
        open_image(str(path))
    path.write_bytes(whole)
    assert greeting(open_image(str(path))) == "hello"
