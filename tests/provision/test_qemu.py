import os
import shutil
from pathlib import Path

import pytest

from emutrace.arch import ALL, by_name
from emutrace.base import native
from emutrace.provision.qemu import search
from emutrace.provision.qemu.search import NoUsableQemu, Qemu, find_qemu

AARCH64 = by_name("aarch64")
ONLY_API_7 = """#!/bin/sh
case "$2" in *,api=7,*) echo "emutrace plugin ready" >&2; exit 0;; esac
echo "plugin requires API version 2, but this QEMU supports only a minimum version of 7" >&2
exit 1
"""


@pytest.mark.parametrize("arch", ALL, ids=lambda arch: arch.name)
def test_the_installed_qemu_is_found_and_nothing_is_fetched(arch, cache):
    found = find_qemu(arch)
    assert found.path in [Path(folder, f"qemu-{arch.qemu}") for folder in os.get_exec_path()]
    assert int(found.version.split(".")[0]) >= 6
    assert [each.name for each in cache.iterdir()] == ["probes"]


def test_an_unusable_one_is_passed_over_for_condas_name(
    static_qemu, real_qemu, tmp_path, monkeypatch
):
    static_qemu("first/qemu-aarch64")
    real_qemu("conda/qemu-execve-aarch64")
    monkeypatch.setenv("PATH", "first:conda")
    assert find_qemu(AARCH64).path == tmp_path / "conda/qemu-execve-aarch64"


def test_the_message_gives_the_cause_and_what_this_host_can_do(static_qemu, script, monkeypatch):
    static_qemu("bin/qemu-aarch64")
    monkeypatch.setenv("PATH", "bin")
    with pytest.raises(
        NoUsableQemu,
        match="without plugin support: run `emutrace fetch qemu --build --arch aarch64`",
    ):
        find_qemu(AARCH64)
    script("bin/apt-get", "")
    script("bin/dpkg-deb", "")
    with pytest.raises(NoUsableQemu, match="without plugin support: run `emutrace fetch qemu`"):
        find_qemu(AARCH64)
    with pytest.raises(NoUsableQemu, match="no qemu-riscv64 is on PATH"):
        find_qemu(by_name("riscv64"))


def test_a_refusal_tells_which_api_to_declare(script, monkeypatch):
    script("bin/qemu-aarch64", ONLY_API_7)
    monkeypatch.setenv("PATH", "bin")
    assert find_qemu(AARCH64).plugin_option(mem="on").endswith(",api=7,mem=on")


@pytest.mark.parametrize(
    "newer",
    [ONLY_API_7.replace("7", "8"), "#!/bin/sh\necho emutrace plugin ready on API 8 >&2"],
    ids=["demands it", "accepts ours"],
)
def test_an_unknown_api_is_refused_or_passed_over_aloud(newer, script, real_qemu, cli, monkeypatch):
    unknown = script("first/qemu-aarch64", newer)
    with pytest.raises(NoUsableQemu, match=r"version 8 of the plugin API.*correct --qemu"):
        find_qemu(AARCH64, unknown)
    known = real_qemu("second/qemu-aarch64")
    monkeypatch.setenv("PATH", "first:second")
    assert find_qemu(AARCH64).path == known
    assert f"knows none past 7: using {known}" in cli("doctor", "--arch", "aarch64").stdout


def test_a_release_before_the_repairs_is_used_only_on_request(script, monkeypatch):
    text = "#!/bin/sh\necho qemu-aarch64 version 6.2.0; echo emutrace plugin ready >&2"
    old = script("bin/qemu-aarch64", text)
    monkeypatch.setenv("PATH", "bin")
    with pytest.raises(NoUsableQemu, match=r"QEMU 6\.2\.0, which is too old: run `emutrace fetch"):
        find_qemu(AARCH64)
    assert find_qemu(AARCH64, old).path == old


def test_the_users_variables_do_not_reach_a_probe(monkeypatch):
    monkeypatch.setenv("QEMU_VERSION", "8")
    assert find_qemu(AARCH64).release >= (7, 2)


def test_a_refusal_is_retried_only_once(script):
    stubborn = script("qemu", ONLY_API_7.replace("api=7", "never"))
    with pytest.raises(NoUsableQemu, match="minimum version of 7"):
        search.probe(stubborn)


def test_commas_in_the_plugins_path_and_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "PLUGIN", Path(shutil.copy(native.PLUGIN, tmp_path / "a,b=ü c.so")))
    assert find_qemu(AARCH64).path.name == "qemu-aarch64"
    assert Qemu(("qemu",)).plugin_option(out="x,y").endswith("/a,,b=ü c.so,out=x,,y")


def test_the_option_beats_the_variable_and_that_beats_path(real_qemu, tmp_path, monkeypatch):
    for name in ("option", "variable", "bin/qemu-aarch64"):
        real_qemu(name)
    monkeypatch.setenv("PATH", "bin")
    monkeypatch.setenv("EMUTRACE_QEMU_AARCH64", "variable")
    assert find_qemu(AARCH64).path == tmp_path / "variable"
    assert find_qemu(AARCH64, Path("./option")).path == tmp_path / "option"
    assert find_qemu(AARCH64, Path("qemu-aarch64")).path == tmp_path / "bin/qemu-aarch64"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no executable file"),
        ("riscv", "not a qemu-aarch64"),
        ("true", "did not load the plugin"),
        ("static", "without plugin support"),
        ("junk", "Exec format error"),
    ],
)
def test_a_bad_choice_is_never_replaced(name, message, script, static_qemu, real_qemu):
    real_qemu("riscv", "riscv64")
    static_qemu("static")
    script("junk", "junk")
    with pytest.raises(NoUsableQemu, match=f"{message}.*correct --qemu"):
        find_qemu(AARCH64, Path(name))


def test_a_qemu_that_hangs_is_ended(script, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE_SECONDS", 0.5)
    with pytest.raises(NoUsableQemu, match="no answer"):
        search.probe(script("slow", "#!/bin/sh\necho $$ > pid\nexec sleep 60"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_a_missing_plugin_is_not_blamed_on_qemu(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "PLUGIN", tmp_path / "absent.so")
    with pytest.raises(NoUsableQemu, match="install emutrace again"):
        find_qemu(AARCH64)
