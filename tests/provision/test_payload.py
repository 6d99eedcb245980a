import io
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from emutrace.arch import by_name
from emutrace.base.errors import EmutraceError, ProgramNotFound, ProgramNotRunnable
from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.payload import plan_payload

HOST, ARM = by_name("x86_64"), by_name("aarch64")
LIBRARIES = "/lib/x86_64-linux-gnu"
CALLER = "int f(void); int main(void) { return f(); }"

pytestmark = pytest.mark.usefixtures("shared_cache")


def archive(payload):
    file = io.BytesIO()
    cpio.write_archive(file, payload.entries)
    assert file.tell() == cpio.archive_size(payload.entries)
    return file.getvalue()


def files_of(payload):
    contents = {path: entry.content for path, entry in payload.entries.items()}
    return {path: each for path, each in contents.items() if isinstance(each, Path)}


@pytest.fixture
def library(compile_c):
    def build(name, *flags, source="int f(void) { return 0; }", arch=HOST):
        return compile_c(arch, name, "-shared", "-fPIC", *flags, source=source)

    return build


def test_the_libraries_are_those_that_ldd_lists_and_the_unwinder():
    listed = subprocess.check_output(["ldd", "/usr/bin/gdb"], text=True)
    expected = {Path(path).resolve() for path in re.findall(r"(/\S+) \(", listed)}
    payload = plan_payload(["gdb", "-v"])
    assert payload.argv == ("/usr/bin/gdb", "-v")
    assert {file.resolve() for file in files_of(payload).values()} == {
        *expected,
        Path("/usr/bin/gdb"),
    }
    assert f"{LIBRARIES}/libgcc_s.so.1" in files_of(plan_payload(["/bin/true"]))


def test_the_bytes_do_not_depend_on_where_or_when_files_were_made(compile_c, script):
    compile_c(ARM, "one/program")
    script("one/data/file", "text")
    shutil.copytree("one", "elsewhere/two", copy_function=shutil.copy)
    os.utime("elsewhere/two/data/file", (0, 0))
    Path("elsewhere/two/program").chmod(0o700)
    first, second = (
        plan_payload([f"{top}/program"], copies=[f"{top}/data"]) for top in ("one", "elsewhere/two")
    )
    assert (first.arch, first.argv) == (ARM, ("/work/program",))
    assert archive(first) == archive(second)


@pytest.mark.parametrize(
    ("name", "path"),
    [("true", "/bin/true"), ("sh", "/bin/sh"), ("/bin/sh", "/bin/sh"), ("/bin/ash", "/bin/ash")],
)
def test_applets_need_no_files(name, path):
    payload = plan_payload([name, "x"], "arm64")
    assert (payload.arch, payload.argv, files_of(payload)) == (ARM, (path, "x"), {})


def test_a_copy_provides_the_program_and_its_architecture(compile_c):
    compile_c(ARM, "app/bin/tool")
    for name in ("tool", "/opt/app/bin/tool", "app/bin/tool"):
        payload = plan_payload([name], copies=["app:/opt/app"])
        assert (payload.arch, payload.argv) == (ARM, ("/opt/app/bin/tool",))
        assert "/lib/aarch64-linux-gnu/libc.so.6" in files_of(payload)


def test_rpath_is_inherited_and_runpath_is_not(compile_c, library, tmp_path):
    library("own/libdeep.so", source="int g(void) { return 0; }")
    library("own/libf.so", "-Lown", "-ldeep", source="int g(void); int f(void) { return g(); }")
    flags = ("-Lown", "-lf", f"-Wl,-rpath,{tmp_path}/own")
    compile_c(HOST, "old", *flags, "-Wl,--disable-new-dtags", source=CALLER)
    compile_c(HOST, "new", *flags, "-Wl,--enable-new-dtags", source=CALLER)
    assert f"{tmp_path}/own/libdeep.so" in files_of(plan_payload(["./old"]))
    with pytest.raises(ProgramNotFound, match=r"libf\.so needs .* libdeep\.so.*add it with --copy"):
        plan_payload(["./new"])
    assert f"{LIBRARIES}/libdeep.so" in files_of(plan_payload(["./new"], copies=["own/libdeep.so"]))


def test_a_library_from_the_environment_goes_where_the_loader_looks(
    compile_c, library, monkeypatch
):
    own = library("own/libf.so")
    compile_c(HOST, "main", "-Lown", "-lf", source=CALLER)
    monkeypatch.setenv("LD_LIBRARY_PATH", "own")
    assert files_of(plan_payload(["./main"]))[f"{LIBRARIES}/libf.so"] == own


def test_a_copied_tree_keeps_its_own_libraries_and_its_plugins_get_theirs(compile_c, library):
    library("app/lib64/libf.so")
    library("app/plugin.so", "-Wl,--no-as-needed", "-lm")
    Path("app/lib").symlink_to("lib64")
    compile_c(HOST, "app/bin/main", "-Lapp/lib", "-lf", "-Wl,-rpath,$ORIGIN/../lib", source=CALLER)
    files = files_of(plan_payload(["sh"], copies=["app"]))
    assert [path for path in files if "libf" in path] == ["/work/app/lib64/libf.so"]
    assert f"{LIBRARIES}/libm.so.6" in files


def test_a_sysroot_has_its_own_configuration_and_absolute_links(compile_c, library, script):
    real = library("root/opt/real/libf.so.1.0", arch=ARM)
    compile_c(ARM, "main", "-Lroot/opt/real", "-l:libf.so.1.0", source=CALLER)
    script("root/etc/ld.so.conf", "include ld.so.conf.d/*.conf\ninclude /etc/ld.so.conf\n")
    script("root/etc/ld.so.conf.d/own.conf", "/own # A comment\n")
    for folder in ("root/own", "root/lib"):
        Path(folder).mkdir()
    Path("root/own/libf.so.1.0").symlink_to("/opt/real/libf.so.1.0")
    for name in ("ld-linux-aarch64.so.1", "libc.so.6"):
        shutil.copy(f"/usr/{ARM.triplet}/lib/{name}", "root/opt/real")
        Path("root/lib", name).symlink_to(f"/opt/real/{name}")
    files = files_of(plan_payload(["./main"], sysroot=Path("root")))
    assert files["/lib/aarch64-linux-gnu/libf.so.1.0"] == real
    assert files["/lib/ld-linux-aarch64.so.1"].parent == real.parent


def test_scripts_bring_their_interpreters(script):
    script("plain", "#!/bin/sh\n")
    script("bashy", "#!/bin/bash -e\n")
    script("broken", "#!/no/such\n")
    assert list(files_of(plan_payload(["./plain"], "riscv64"))) == ["/work/plain"]
    assert "/bin/bash" in files_of(plan_payload(["./bashy"]))
    files = files_of(plan_payload(["./plain"], copies=["bashy", "broken"]))
    assert {"/bin/bash", f"{LIBRARIES}/libc.so.6"} <= set(files)


@pytest.mark.parametrize(
    ("copy", "path"),
    [
        ("a/f", "/work/f"),
        ("a/f:g", "/work/g"),
        ("a/f:g/", "/work/g/f"),
        ("a/f:/etc", "/etc/f"),
        ("a/f:../g", "/g"),
        ("a/", "/work/a/f"),
        ("a:/", "/f"),
        (".", "/work/a/f"),
    ],
)
def test_where_a_copy_lands(copy, path, script):
    file = script("a/f", "")
    assert files_of(plan_payload(["true"], copies=[copy])) == {path: file}


@pytest.mark.parametrize(
    ("command", "copies", "kind", "message"),
    [
        ("./absent", [], ProgramNotFound, "no such file"),
        ("absent", [], ProgramNotFound, "command not found"),
        ("text", [], ProgramNotFound, r"write \./text"),
        ("./broken", [], ProgramNotFound, r"/no/such \(the interpreter of"),
        ("./text", [], ProgramNotRunnable, "neither an ELF program nor"),
        ("./folder", [], ProgramNotRunnable, "is a folder"),
        ("./options", [], ProgramNotRunnable, "env can't run"),
        ("true", ["absent"], EmutraceError, "can't copy absent"),
        ("true", [":x"], EmutraceError, "names nothing"),
        ("true", ["socket"], EmutraceError, "is a socket"),
        ("true", ["/dev/null"], EmutraceError, "is a device"),
        ("true", ["text:/bin/sh"], EmutraceError, "needs its own /bin/sh"),
        ("true", ["folder", "text:folder/bin/busybox"], EmutraceError, "its own /bin/busybox"),
        ("true", ["folder:/"], EmutraceError, "/bin would be both a folder and a file"),
        ("true", ["text", "text:text/x"], EmutraceError, "both a folder and a file"),
        ("true", ["folder", "text:folder/loop/x"], EmutraceError, "loop of symbolic links"),
        ("true", ["big:1", "big:2", "big:3"], EmutraceError, "pass 8 GB"),
        ("./broken", ["text:broken"], EmutraceError, "would both be /work/broken"),
    ],
)
def test_refusals_are_one_line_with_a_remedy(command, copies, kind, message, script):
    script("text", "text")
    script("broken", "#!/no/such\n")
    script("options", "#!/usr/bin/env -S sh -e\n")
    os.truncate(script("big", ""), 3 << 30)
    Path("folder").mkdir()
    Path("folder/bin").symlink_to("/bin")
    Path("folder/loop").symlink_to("loop")
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket")
    with pytest.raises(kind, match=message) as refusal:
        plan_payload([command], copies=copies)
    assert re.fullmatch(".+: .+", str(refusal.value))


def test_the_architecture_must_agree_and_have_a_vm(compile_c):
    compile_c(ARM, "arm64")
    compile_c(by_name("s390x"), "s390x")
    with pytest.raises(EmutraceError, match="is for aarch64, not riscv64"):
        plan_payload(["./arm64"], "riscv64")
    with pytest.raises(EmutraceError, match="no VM for s390x"):
        plan_payload(["./s390x"])
