import hashlib
import subprocess
from pathlib import Path

import pytest

from emutrace.arch import VM_ARCHES, by_name
from emutrace.base.errors import EmutraceError
from emutrace.provision.guest_files.applets import applets_of
from emutrace.provision.kernels import fetch_busybox, fetch_kernel, modules_of

# As Debian splits its later kernels. No package satisfies the dependency on initramfs-tools.
PACKAGES = {
    "linux-image-riscv64": ("linux-image-7.0", []),
    "linux-image-7.0": (
        "linux-binary-7.0, linux-modules-7.0, initramfs-tools",
        ["usr/share/doc/a"],
    ),
    "linux-binary-7.0": ("linux-base", ["boot/vmlinux-7.0", "boot/config-7.0"]),
    "linux-modules-7.0": ("kmod", ["usr/lib/modules/7.0/kernel/a.ko"]),
    "busybox-static": ("libc6", ["usr/bin/busybox", "usr/share/doc/b"]),
}


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    index = []
    for name, (depends, files) in PACKAGES.items():
        touch(f"{name}/DEBIAN/control", *(f"{name}/{file}" for file in files))
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nDepends: {depends}\n"
        Path(name, "DEBIAN/control").write_text(f"{control}Maintainer: m\nDescription: d\n")
        subprocess.run(["dpkg-deb", "--build", name], check=True, capture_output=True)
        data = Path(f"{name}.deb").read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        index.append(f"{control}Filename: {name}.deb\nSize: {len(data)}\nSHA256: {digest}\n")
    Path("Packages").write_text("\n".join(index))
    monkeypatch.setenv("EMUTRACE_MIRROR", f"deb [trusted=yes] copy://{tmp_path} ./")


def test_only_the_kernel_is_fetched_and_only_once(mirror, cli, tmp_path, monkeypatch):
    cache = tmp_path / "cä che,;$x"
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache))
    result = cli("fetch", "kernel", "--arch", "riscv64")
    tree = cache / "kernel-riscv64-trixie"
    assert result.stdout == f"{tree}/boot/vmlinux-7.0\n", result.stderr
    kept = sorted(str(path.relative_to(tree)) for path in tree.rglob("[!.]*") if path.is_file())
    assert kept == ["boot/config-7.0", "boot/vmlinux-7.0", "lib/modules/7.0/kernel/a.ko"]

    monkeypatch.setenv("PATH", "")
    assert modules_of(fetch_kernel(by_name("riscv64"))).samefile(tree / "lib/modules/7.0")
    assert fetch_busybox(by_name("riscv64")).is_file()


def test_a_failed_fetch_leaves_nothing(mirror, cache):
    with pytest.raises(EmutraceError, match="fetching from Debian trixie failed"):
        fetch_kernel(by_name("aarch64"))
    assert [path.name for path in cache.iterdir()] == [".kernel-aarch64-trixie-lock"]


@pytest.mark.parametrize(
    ("name", "suite", "message"),
    [
        ("s390x", "trixie", "no VM for s390x, only for x86_64, aarch64, riscv64"),
        ("riscv64", "bookworm", "bookworm has no kernel for riscv64: choose trixie"),
        ("x86_64", "../sid", "unknown Debian suite"),
    ],
)
def test_what_debian_lacks_is_refused_at_once(name, suite, message, cache):
    with pytest.raises(EmutraceError, match=message):
        fetch_kernel(by_name(name), suite)
    assert not cache.exists()


@pytest.mark.parametrize(
    ("image", "modules"),
    [
        ("boot/vmlinuz-6.1-x", "lib/modules/6.1-x"),
        ("usr/lib/modules/6.9/vmlinuz", "usr/lib/modules/6.9"),
        ("linux/arch/x86/boot/bzImage", "linux"),
        ("linux/vmlinux", "linux"),
    ],
)
def test_modules_are_found_from_the_image(image, modules):
    touch(image, f"{modules}/modules.builtin")
    Path("link").symlink_to(image)
    assert modules_of(Path(image)) == modules_of(Path("link")) == Path(modules).resolve()


def test_a_lone_image_has_no_modules():
    touch("boot/vmlinuz-1", "lib/modules/2/modules.builtin")
    assert modules_of(Path("boot/vmlinuz-1")) is None


@pytest.mark.parametrize("arch", VM_ARCHES, ids=lambda arch: arch.name)
def test_applets_are_those_that_busybox_lists(arch, shared_cache):
    busybox = fetch_busybox(arch)
    listed = subprocess.check_output([f"qemu-{arch.qemu}", busybox, "--list"], text=True)
    assert applets_of(busybox) == set(listed.split())
