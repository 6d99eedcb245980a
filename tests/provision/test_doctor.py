import json
import shutil

from emutrace.arch import ALL, by_name
from emutrace.provision import sysroot
from emutrace.provision.checkup import check
from emutrace.provision.qemu.search import find_qemu


def test_a_complete_host(cli):
    result = cli("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ready"]) == (0, True)
    for arch, row in zip(ALL, report["architectures"], strict=True):
        assert row["arch"] == arch.name
        assert row["qemu"]["path"] == str(find_qemu(arch).path)
        assert row["sysroot"]["path"]


def test_an_unusable_qemu_is_a_finding_with_its_fix(cli, static_qemu, script, monkeypatch):
    unusable = static_qemu("bin/qemu-aarch64")
    script("bin/apt-get", "")
    script("bin/dpkg-deb", "")
    monkeypatch.setenv("PATH", "bin")
    result = cli("doctor", "--arch", "arm64")
    assert result.returncode == 1
    assert result.stdout.splitlines()[:3] == [
        "aarch64",
        f"  qemu     missing  {unusable} was built without plugin support",
        "           fix      emutrace fetch qemu",
    ]


def test_a_missing_sysroot_has_its_fix(monkeypatch):
    monkeypatch.setattr(sysroot, "_toolchain_roots", lambda arch: [])
    checkup = check(by_name("riscv64"))
    assert not checkup.ready
    assert checkup.sysroot.remedy.command == "emutrace fetch sysroot --arch riscv64"


def test_what_only_a_vm_lacks_is_shown_but_fails_only_on_request(
    cli, static_qemu, real_qemu, monkeypatch
):
    unusable = static_qemu("bin/qemu-system-riscv64")
    real_qemu("bin/qemu-riscv64", "riscv64")
    for tool in ("apt-get", "dpkg-deb"):
        unusable.with_name(tool).symlink_to(shutil.which(tool))
    monkeypatch.setenv("PATH", "bin")
    result = cli("doctor", "--arch", "riscv64")
    assert result.returncode == 0
    assert result.stdout.splitlines()[3:] == [
        f"  vm qemu  missing  {unusable} was built without plugin support",
        "           fix      emutrace fetch qemu --system",
        "  kernel   missing  not fetched yet",
        "           fix      emutrace fetch kernel --arch riscv64",
    ]
    assert cli("doctor", "--arch", "riscv64", "--vm").returncode == 1


def test_fetching_completes_a_vm(cli, shared_cache):
    image = cli("fetch", "kernel", "--arch", "arm64").stdout.strip()
    assert cli("fetch", "qemu", "--system").returncode == 0
    result = cli("doctor", "--arch", "arm64", "--arch", "s390x", "--vm", "--json")
    arm64, s390x = json.loads(result.stdout)["architectures"]
    assert (result.returncode, arm64["vm"]["kernel"]["path"], s390x["vm"]) == (0, image, None)
