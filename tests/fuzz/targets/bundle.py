"""A bundle, up to the start of its guest: damage to the ZIP file, and behind its digests."""

import hashlib
import io
import json
import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import zstandard

from emutrace import arch
from emutrace.analysis.recorded_run import Outcome
from emutrace.base.cache import cache_folder
from emutrace.provision.guest_files import cpio
from emutrace.provision.qemu.search import Qemu
from emutrace.replay import unbundling
from emutrace.replay.bundle import MANIFEST
from emutrace.replay.manifest import Expected, Manifest
from emutrace.vm.hardware import Hardware
from emutrace.vm.run import Behaviour
from tests.fuzz import mutations
from tests.symbols.kernel.made_up import vmlinux

WATCHED = tuple(f"emutrace.replay.{name}" for name in ("bundle", "manifest", "unbundling"))
WATCHED += ("emutrace.provision.guest_files.cpio",)
LONGEST = 1 << 16
HARDWARE = Hardware(arch.by_name("x86_64"), 2, 256, 3, "max,pauth=off", "quiet")


def seeds(folder):
    elf, archive = vmlinux(folder, "-Wl,-n").read_bytes(), io.BytesIO()
    cpio.write_archive(archive, {"/bin/busybox": cpio.regular_file(elf), "/tmp": cpio.folder()})
    files = {"kernel": elf, **dict.fromkeys(("initramfs", "payload", "last"), archive.getvalue())}
    yield bundle_of(files)


def bundle_of(files):
    expected = Expected(Behaviour(Outcome(1), "0", "out", "err", "console", 9), "0")
    digests = {name: _digest(content) for name, content in files.items()}
    manifest = Manifest("7.2.0", HARDWARE, ("program", "word"), 1, 60.0, 9, digests, expected)
    packed = {name: zstandard.compress(content) for name, content in files.items()}
    return _zipped({**packed, MANIFEST: manifest.to_json()})


def check(data):
    shutil.rmtree(cache_folder(), ignore_errors=True)
    Path("input").write_bytes(data)
    qemu = Qemu(("qemu-system",))
    with (
        mock.patch.object(unbundling, "_qemu_for", lambda manifest, given: qemu),
        Path("input").open("rb") as file,
        ExitStack() as resources,
    ):
        unbundling.open_bundle(file, "input", None, resources)


def mutate(data, dice):
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as bundle:
            members = {name: bundle.read(name) for name in bundle.namelist()}
        name, how = dice.choice(list(members)), dice.randrange(4)
        if how == 0:
            members[MANIFEST] = mutations.changed_json(members[MANIFEST], dice)
        elif how == 1:
            content = mutations.changed_bytes(zstandard.decompress(members[name]), dice)
            manifest = json.loads(members[MANIFEST])
            manifest["digests"][name] = _digest(content)
            members |= {name: zstandard.compress(content), MANIFEST: json.dumps(manifest)}
        elif how == 2:
            members[name] = mutations.changed_bytes(members[name], dice)
        else:  # The directory is at the end.
            return data[:-400] + mutations.changed_bytes(data[-400:], dice)
        return _zipped(members)
    except Exception:  # It is for `check` to judge that.
        return mutations.changed_bytes(data, dice)


def _digest(content):
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def _zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as bundle:
        for name, content in members.items():
            bundle.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()
