"""`vm`, `hunt` and `replay` in an arm64 container image."""

import shutil
from pathlib import Path

import pytest

import emutrace
from emutrace import arch
from emutrace.provision.kernels import fetch_busybox
from tests.support import cli, images


def tools():
    busybox = fetch_busybox(arch.by_name("aarch64"))
    return (
        *map(images.folder, ("usr", "usr/bin", "etc", "app")),
        images.symlink("bin", "/usr/bin"),
        images.program("usr/bin/busybox", busybox),
        *(images.hard_link(f"usr/bin/{name}", "usr/bin/busybox") for name in ("sh", "stat")),
    )


def test_the_guest_has_the_images_files_and_the_checkout():
    Path("note").write_text("mine\n")
    for name in ("a.emutrace", "a.pftrace.old", "ca.bundle", ".git/config"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    secret = images.file("etc/secret", b"x", 0o640, uid=7, gid=8)
    accounts = images.file("etc/passwd", b"ci:x:7:8"), images.file("etc/group", b"sudo:x:27:ci")
    first = images.tar(*tools(), *accounts, secret, images.file("etc/gone"))
    settings = {
        "User": "ci",
        "WorkingDir": "/app",
        "Env": ["FROM=image"],
        "Entrypoint": ["sh", "-c"],
    }
    image = images.saved(first, images.tar(images.file("etc/.wh.gone")), **settings)
    script = """echo $FROM $ADDED $(pwd) $(id -u) $(id -G)
        stat -c '%u %a' /etc/secret; stat -c %h /bin/sh
        ls /etc /checkout /checkout/.git
        cat /checkout/note; echo x >/checkout/new >/dev/stderr; exit 3"""
    done = cli("vm", "-q", "--no-export", "--image", image, "-e", "ADDED=1", script)
    expected = "image 1 /app 7 8 27\n7 640\n3\n/checkout:\nca.bundle\nnote\n\n"
    expected += "/checkout/.git:\nconfig\n\n/etc:\ngroup\nhosts\npasswd\nsecret\nmine\n"
    assert (done.returncode, done.stdout, done.stderr.splitlines()[-1]) == (3, expected, "x")
    assert not Path("new").exists()
    missing = cli("vm", "--image", image, "--entrypoint", "nosuch")
    assert missing.returncode == 127 and "not in the image" in missing.stderr


@pytest.mark.parametrize("in_vm", [False, True])
def test_a_failing_test_in_an_arm_image_reproduces(example, in_vm):
    test = images.program("app/test", example("race", "aarch64", "-static"))
    image = images.saved(images.tar(*tools(), test), Cmd=["/app/test"])
    found = emutrace.hunt(image=image, seeds=range(3, 301, 3), export=False, vm=in_vm)
    assert found.in_vm == in_vm
    assert found.failures[0].behaviour.stdout == "balance: -100\n" and not found.doubts
    assert "teller" in [each.name for each in found.failing.recording.profile()]
    shutil.move(found.bundle, "kept")
    Path(image).unlink()
    again = emutrace.replay_bundle("kept", export=False)
    assert (again.differences, again.result.recording.outcome.exit_status) == ([], 1)
    assert "teller" in [each.name for each in again.result.recording.profile()]


def test_an_isolated_trial_changes_neither_the_checkout_nor_the_next_trial():
    Path("note").write_text("mine\n")
    script = "for f in /checkout/note /etc/new /tmp/new; do echo $$ >>$f; done"
    script += "; while read line; do echo $line; done </checkout/note; stat -c %s /*/new; exit 3"
    image = images.saved(images.tar(*tools()))
    found = emutrace.hunt(["sh", "-c", script], image=image, seeds=range(2), export=False)
    assert {each.behaviour.stdout for each in found.trials} == {"mine\n3\n2\n2\n"}
    assert (found.in_vm, found.doubts, Path("note").read_text()) == (False, (), "mine\n")
    origins = {each.path: each.origin for each in found.bundled.files}
    assert origins["/checkout/note"] == "host" and origins["/usr/bin/sh"] == "image"
