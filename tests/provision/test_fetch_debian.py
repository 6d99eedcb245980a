"""The one test that downloads from Debian's archive."""

import shutil
import subprocess
from pathlib import Path

from emutrace.arch import by_name
from emutrace.provision.fetch import fetch_sysroot
from emutrace.provision.program import find_program
from emutrace.provision.qemu.search import find_qemu
from emutrace.provision.sysroot import find_sysroot


def test_a_host_with_only_apt_runs_debians_sqlite3(cli, static_qemu, tmp_path, monkeypatch):
    arch, cache = by_name("aarch64"), tmp_path / "cä che,;"
    static_qemu("bin/qemu-aarch64")
    for tool in Path(shutil.which("apt-get")).parent.iterdir():
        if not tool.name.startswith(("qemu-", "mmdebstrap")):
            Path("bin", tool.name).symlink_to(tool)
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache))
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(tmp_path / "bin"))
        assert cli("doctor", "--arch", "arm64").returncode == 1
        fetched = cli("fetch", "qemu")
        assert fetched.returncode == 0, fetched.stderr
        assert "borrowing mmdebstrap" in fetched.stderr
        assert cli("doctor", "--arch", "arm64").returncode == 0
        qemu = find_qemu(arch)
    assert qemu.path.is_relative_to(cache)
    assert find_qemu(arch, qemu.path) == qemu

    program = find_program([str(fetch_sysroot(arch, ["sqlite3"]) / "usr/bin/sqlite3")])
    sqlite3 = [*qemu.command, "-L", find_sysroot(program), program.path, ":memory:"]
    assert subprocess.check_output([*sqlite3, "select 6 * 7"], env={}) == b"42\n"

    env = find_program(["env"])
    under_qemu = [*find_qemu(env.arch, qemu.path.with_name(f"qemu-{env.arch.qemu}")).command]
    assert subprocess.check_output([*under_qemu, env.path], env={"A": "b"}) == b"A=b\n"
    shutil.rmtree(cache)  # Pytest would keep its 150 MB.
