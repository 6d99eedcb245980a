import json
import shutil

from emutrace.arch import ALL, by_name
from emutrace.guest import sysroot
from emutrace.guest.checkup import check


def test_a_complete_host(cli):
    result = cli("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["ready"]) == (0, True)
    for arch, row in zip(ALL, report["architectures"], strict=True):
        assert row["arch"] == arch.name
        assert row["qemu"]["path"] == shutil.which(f"qemu-{arch.qemu}")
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
