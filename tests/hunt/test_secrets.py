"""What a bundle holds, and what it must not. All secrets here are made up."""

import gzip
import io
import json
import lzma
import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
import zstandard

import emutrace
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.initrd import plain_initrd
from emutrace.replay.machine import redaction
from emutrace.vm.naming import hooks
from tests.support import cli

READ = ("read", "target", "linked", "renamed", "mapped", "sent", "spliced")
UNREAD = ("statted", "opened", "overwritten", "replaced", "untouched")
ONE_SEED = ("hunt", "--vm", "--no-export", "--seeds", "3:3")
TOKEN = "made-up-token"


def secrets_in(bundle):
    with zipfile.ZipFile(bundle) as members:
        found = Path(bundle).read_bytes()
        for name in set(members.namelist()) - {"manifest.json", "kernel"}:
            found += zstandard.ZstdDecompressor().stream_reader(members.open(name)).read()
    return {each.decode() for each in re.findall(rb"made-up-([a-z]+)", found)}


def archive(**files):
    entries = {f"/{name}": cpio.regular_file(text.encode()) for name, text in files.items()}
    cpio.write_archive(packed := io.BytesIO(), entries)
    return packed.getvalue()


def test_a_bundle_holds_the_files_that_were_read_and_no_others(build, monkeypatch):
    subprocess.run(["git", "init", "-q", "checkout"], check=True)
    monkeypatch.chdir("checkout")
    Path(".gitignore").write_text("sent\n")
    for name in READ + UNREAD:
        Path(name).write_text(f"made-up-{name}\n")
        Path(name).chmod(0o600 if name in ("mapped", "opened") else 0o644)
    Path("symlink").symlink_to("target")
    shadowed = archive(**{"from-initrd": "made-up-shadowed\n", "unused": "made-up-unused\n"})
    last = archive(**{"from-initrd": "made-up-initrd\n"})
    Path("../initrd").write_bytes(gzip.compress(shadowed, mtime=0) + last)
    options = ("--copy", ".", "--initrd", "../initrd", "-o", "../trace", "--markdown", "../hunt.md")
    program = build("machine/reader.c", "aarch64", "-static")
    done = cli(*ONE_SEED, *options, "--json", "--stdin=-", program, input="made-up-input")

    found = json.loads(done.stdout)
    assert (found["failures"][0]["reason"], found["doubts"]) == ("exit status 1", [])
    assert secrets_in(found["bundle"]) == {*READ, "initrd"}
    files = {Path(each["path"]).name: each for each in found["bundled"]["files"]}
    assert files.keys() == {*READ, "from-initrd", program.name}
    assert [name for name in READ if files[name]["private"]] == ["mapped"]
    assert [name for name in READ if files[name]["git_ignored"]] == ["sent"]
    assert "/work/mapped  <- private" in Path("../hunt.md").read_text()
    assert Path(found["bundle"]).stat().st_mode & 0o777 == 0o600


def test_a_read_that_was_not_seen_is_found_and_an_unused_variable_is_not_needed(monkeypatch):
    monkeypatch.delitem(hooks.FILE_FUNCTIONS, "shmem_file_read_iter")
    monkeypatch.delenv("TOKEN", raising=False)
    for name in ("needed", "spare"):
        Path(name).write_text(f"made-up-{name}\n")
    found = emutrace.hunt(
        ["grep", "-v", "made-up", "needed"],
        arch="aarch64",
        seeds=range(3, 4),
        export=False,
        copies=["needed", "spare"],
        env=["TOKEN"],
        environment={"TOKEN": "made-up-token '$x' \n\xe9"},
    )
    assert (secrets_in(found.bundle), found.doubts) == ({"needed"}, ())
    again = emutrace.replay_bundle(found.bundle, export=False)
    assert (again.differences, again.lacking_variables) == ([], ("TOKEN",))


@pytest.mark.parametrize("needed", [{0}, {99}, {3, 4, 70}, set(range(0, 100, 2))])
def test_trials_find_just_what_is_needed_or_give_up(needed):
    found = redaction.fewest_files(needed.issubset, frozenset(), range(100))
    assert found == (needed if len(needed) < 10 else None)


def test_replay_takes_variables_from_its_own_environment():
    script = 'echo "$MODE $TOKEN"; [ "${TOKEN%%-*}" = made ] && exit 3'
    options = ("--arch", "aarch64", "-e", "TOKEN", "-e", "MODE=on", "--junit", "hunt.xml")
    done = cli(*ONE_SEED, *options, "sh", "-c", script, env={**os.environ, "TOKEN": TOKEN})
    assert "exit status 3" in done.stdout and "lacks the value of TOKEN" in done.stdout
    assert TOKEN not in done.stdout + done.stderr + Path("hunt.xml").read_text()
    assert secrets_in("trace.bundle") == set()
    manifest = json.loads(zipfile.ZipFile("trace.bundle").read("manifest.json"))
    assert manifest["expected"]["output_digest"] == ""

    replay = ("replay", "-q", "--no-export", "trace.bundle")
    same = cli(*replay, env={**os.environ, "TOKEN": TOKEN, "MODE": "no"})
    assert (same.returncode, same.stdout) == (3, f"on {TOKEN}\n")
    other = cli(*replay, env={**os.environ, "TOKEN": "short"})
    assert other.returncode == 125 and "TOKEN has another length" in other.stderr


def test_an_initrd_is_unpacked_whatever_its_parts():
    first, second, third = (archive(name=text) for text in "abc")
    with_sums = second.replace(cpio.MAGIC, cpio.MAGIC_WITH_SUMS)
    parts = (first, bytes(512), lzma.compress(with_sums), zstandard.compress(third), bytes(3))
    Path("initrd").write_bytes(b"".join(parts))
    assert plain_initrd(Path("initrd")) == first + second + third
    Path("initrd").write_bytes(first + b"\x89LZO")
    done = cli(*ONE_SEED, "--initrd", "initrd", "true")
    assert done.returncode == 2 and "a bundle would hold all of it" in done.stderr
