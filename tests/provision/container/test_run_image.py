"""`run --image`, mostly as an ordinary user."""

import os
import platform
import shlex
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

import emutrace
from emutrace.arch import by_name
from emutrace.provision.container import open_image
from emutrace.provision.fetch import fetch_sysroot
from emutrace.provision.qemu.search import fetched_tree_of, find_qemu
from emutrace.provision.trees import MANIFEST
from emutrace.symbols.elf import linkage_of
from emutrace.user.launchers import open_launcher
from emutrace.user.options import Launch, RunOptions
from tests.support import EMUTRACE, calls, cli
from tests.support.images import file, folder, member, program, saved, symlink, tar

HOST = platform.machine()
GUESTS = ("aarch64", "x86_64")
AS_ROOT = ("unshare", "--map-root-user", "--mount", "sh", "-ec")


@pytest.fixture
def static(build):
    return lambda name, guest="aarch64": build(name, guest, "-O1", "-static", "-w", "-pthread")


@pytest.fixture
def errands(static):
    return program("bin/errands", static("process/errands.c"))


def glibc(guest):
    """The toolchain's own C library, with its loader behind an absolute link as in Debian."""
    loader = {"aarch64": "lib/ld-linux-aarch64.so.1", "x86_64": "lib64/ld-linux-x86-64.so.2"}[guest]
    compiler = f"{by_name(guest).triplet}-gcc"
    for name in (Path(loader).name, "libc.so.6"):
        found = subprocess.check_output([compiler, f"-print-file-name={name}"], text=True)
        yield program(f"usr/lib/real-{name}", found.strip())
    yield symlink(loader, f"/usr/lib/real-{Path(loader).name}")
    yield symlink("usr/lib/libc.so.6", "/usr/lib/real-libc.so.6")


def image_for(guest, *members, **process):
    return saved(tar(*members), platform=f"linux/{by_name(guest).docker}", **process)


def said(result):
    assert result.returncode == 0, result.stderr
    return [line.removesuffix(" ok") for line in result.stdout.splitlines()]


def test_the_guest_sees_the_image_the_checkout_and_nothing_else(run, errands):
    ref = saved(tar(errands, file("etc/motd", b"image"), file("tmp/old"), symlink("proc", "/etc")))
    Path("notes").write_text("checkout")
    words = "list / list /tmp read /etc/motd read notes read /etc/passwd write /dev/null"
    more = "read /proc/sys/kernel/ostype show place show network read /etc/hosts"
    assert said(run("--image", ref, "errands", *words.split(), *more.split())) == [
        ".emutrace bin checkout dev etc proc sys tmp",
        "ok",
        "image",
        "checkout",
        "No such file or directory",
        "ok",
        "Linux",
        "0:0 /checkout",
        "lo",
        f"127.0.0.1\tlocalhost {platform.node()}",
    ]


@pytest.mark.replayed
def test_only_writes_to_the_checkout_last(run, errands, monkeypatch, tmp_path):
    monkeypatch.setenv("EMUTRACE_CACHE", str(tmp_path / "cache"))
    ref = saved(tar(errands, file("etc/motd", b"image"), file("gone")))
    words = "read /etc/motd write /etc/motd read /etc/motd remove /gone mkdir /new write /tmp/x"
    more = "write result list cache/images write /.emutrace/x"
    for _ in range(2):
        result = run("--image", ref, "errands", *words.split(), *more.split())
        assert said(result) == ["image", "ok", "written", *["ok"] * 5, "Read-only file system"]
    assert Path("result").read_text() == "written"
    assert sorted(each.name for each in open_image(ref).root.iterdir()) == ["bin", "etc", "gone"]


def test_an_ordinary_user_unpacks_what_only_root_could_write_or_read(run, errands):
    lower = tar(errands, folder("shut", 0o500, uid=9), file("shut/a", b"a", 0), file("shut/b"))
    device = member("shut/null", tarfile.CHRTYPE, devmajor=1, devminor=3)
    ref = saved(lower, tar(file("shut/.wh.b"), file("shut/c"), device))
    assert said(run("--image", ref, "errands", "list", "/shut", "read", "/shut/a")) == ["a c", "a"]


@pytest.mark.parametrize("guest", ["x86_64", "arm", "s390x"])
def test_the_user_has_the_groups_that_docker_gives(run, static, guest):
    accounts = file("etc/passwd", b"ci:x:7:8"), file("etc/group", b"a:x:70000:ci\nb:x:9:other")
    ref = image_for(
        guest, program("groups", static("process/groups.c", guest)), *accounts, User="ci"
    )
    assert said(run("--image", ref, "/groups")) == ["8", "70000"]


def test_the_images_settings_hold_unless_options_replace_them(run, errands, monkeypatch):
    ref = saved(
        tar(errands, file("etc/passwd", b"ci:x:7:8::/home/ci:")),
        Entrypoint=["errands", "show", "place"],
        Cmd=["variable", "A", "variable", "B", "variable", "HOME", "variable", "QEMU_VERSION"],
        Env=["A=image", "QEMU_VERSION=9"],
        WorkingDir="/app/new",
        User="ci",
    )
    monkeypatch.setenv("B", "host")
    result = run("--image", ref)
    assert said(result) == ["7:8 /app/new", "image", "unset", "/home/ci", "9"]
    assert "emutrace: errands exited" in result.stderr
    result = run("--image", ref, "-e", "A=x=y", "-e", "B", "-e", "ABSENT", "-w", ".")
    assert said(result)[:3] == ["7:8 /checkout", "x=y", "host"]
    assert said(run("--image", ref, "--entrypoint", "/bin/errands", "variable", "A")) == ["image"]


@pytest.mark.parametrize("guest", GUESTS)
def test_scripts_and_execs_are_followed_and_named(run, build, static, guest):
    other = next(each for each in GUESTS if each != guest)
    ref = image_for(
        guest,
        *glibc(guest),
        program("opt/launch", build("process/launch.c", guest, "-w", "-pthread")),
        symlink("usr/bin/launch", "/opt/launch"),
        program("opt/fib", build("fib.c", guest, "-O1")),
        program("opt/start", b"#!/usr/bin/launch\n"),
    )
    shutil.copy(build("fib.c", guest, "-O1"), "fib")
    shutil.copy(static("process/launch.c", other), "foreign")
    chain = "launch posix_spawn /proc/self/exe fexecve ./foreign thread /opt/launch fork /opt/start"
    # The script passes launch its own path as HOW, which means a plain exec.
    result = run("--image", ref, *chain.split(), "../opt/fib")
    recording = emutrace.open("trace.emutrace")
    assert (result.returncode, recording.outcome.losses) == (0, ()), result.stderr
    assert calls(recording)["fib"] == 1973
    assert calls(recording)["__libc_start_main"] == 6
    modules = {module["path"] for module in recording.info(False)["modules"]}
    assert {"/opt/fib", "/opt/launch", "/checkout/foreign", "/usr/lib/real-libc.so.6"} <= modules


def test_a_failing_exec_fails_as_in_the_image(run, static):
    ref = saved(tar(program("bin/launch", static("process/launch.c")), symlink("loop", "loop")))
    assert run("--image", ref, "launch", "fork", "/bin/sh").returncode == 100 + 2
    assert run("--image", ref, "launch", "fork", "/loop").returncode == 100 + 40


def test_a_crash_has_its_lines_from_a_debug_file_in_the_image(run, static):
    objcopy, built = "aarch64-linux-gnu-objcopy", static("process/crash.c")
    subprocess.run([objcopy, "--only-keep-debug", built, "crash.debug"], check=True)
    subprocess.run([objcopy, "-S", "--add-gnu-debuglink=crash.debug", built, "crash"], check=True)
    debug = program("usr/lib/debug/bin/crash.debug", "crash.debug")
    result = run("--image", saved(tar(program("bin/crash", "crash"), debug)), "crash", "store")
    assert result.returncode == 128 + signal.SIGSEGV
    assert "crash.c:17" in result.stderr


def test_the_images_loader_settings_reach_the_guest_but_not_qemu(run, build):
    """The image has the host's architecture, so QEMU could load its libraries."""
    source = '#include <unistd.h>\n__attribute__((constructor)) void f() { write(1, "in\\n", 3); }'
    compile_it = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "announce.so"]
    subprocess.run(compile_it, input=source, text=True, check=True)
    ref = image_for(
        HOST,
        *glibc(HOST),
        program("bin/crowd", build("process/crowd.c", HOST, "-w", "-pthread")),
        program("announce.so", "announce.so"),
        file("etc/ld.so.preload", b"/announce.so\n"),
        *(file(f"usr/lib/{name}", b"junk") for name in ("libglib-2.0.so.0", "libgcc_s.so.1")),
        Env=["LD_LIBRARY_PATH=/usr/lib"],
    )
    result = run("-q", "--image", ref, "crowd", "threads", "10")
    assert said(result) == ["in"]
    assert "ld.so" not in result.stderr
    assert calls(emutrace.open("trace.emutrace"))["work"] == 10


def test_a_qemu_with_libraries_of_its_own_works_inside(static, new_qemu):
    ref = saved(tar(program("fib", static("fib.c"))), Cmd=["/fib"])
    before = len([*Path("/proc/self/fd").iterdir()])
    recording = emutrace.run(image=ref, qemu=new_qemu, export=False)
    assert calls(recording)["fib"] == 1973
    del recording
    assert len([*Path("/proc/self/fd").iterdir()]) <= before


def test_a_fetched_qemu_takes_its_own_loader_along(run, errands):
    """The tree is laid out as `fetch qemu` does it, with a mark on the end of its loader."""
    usable = find_qemu(by_name("aarch64")).path
    named = linkage_of(usable).loader
    qemu, loader = Path("tree/usr/bin", usable.name), Path(f"tree{named}")
    if source := fetched_tree_of(usable):  # As on Debian 13, which lacks that one's libraries.
        named = f"{source}{named}"
        for top in ("lib", "usr/lib"):
            Path("tree", top).mkdir(parents=True)
            libraries = source / top / Path(named).resolve().parent.name
            Path("tree", top, loader.parent.name).symlink_to(libraries)
    for copy, contents in ((qemu, usable.read_bytes()), (loader, Path(named).read_bytes())):
        copy.parent.mkdir(parents=True)
        copy.write_bytes(contents + b"fetched")
        copy.chmod(0o755)
    Path("tree", MANIFEST).touch()
    request = RunOptions(("errands", "show", "place"), image=saved(tar(errands)), qemu=qemu)
    with open_launcher(request, Launch(), print) as launcher:
        inside = launcher.first_command({}).argv[0]
        assert launcher.on_host(inside).read_bytes().endswith(b"fetched")
    assert said(run("--qemu", qemu, "--image", request.image, *request.command)) == [
        "0:0 /checkout"
    ]


def test_the_guest_inherits_what_it_would_without_an_image(run, static):
    shutil.copy(static("process/mirror.c"), "mirror")
    kept = [f"{name}={os.environ[name]}" for name in ("PATH", "PYTHONPATH", "EMUTRACE_CACHE")]
    before = ("env", "-i", "--ignore-signal=USR2", "--block-signal=USR1", *kept)
    seen = []
    for options in ([], ["--image", saved(tar())]):
        result = run("-q", *options, "./mirror", "", "a b", before=before, stdin=None, input="in")
        assert result.returncode == 7
        seen.append([line for line in result.stdout.split("\n") if not line.startswith("variable")])
    assert seen[0] == seen[1]
    assert {"blocked 10", "ignored 12", "in"} <= set(seen[1])


@pytest.mark.unreplayed
def test_signals_and_the_timeout_reach_the_guest(run, static):
    waiter, launch = static("process/await_signal.c"), static("process/launch.c")
    ref = saved(tar(program("bin/await", waiter), program("bin/launch", launch)))
    command = [*EMUTRACE, "run", "-q", "--image", ref, "await", "15"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
    assert process.returncode == 41
    # The output's pipe closes only once the child is dead too.
    assert run("--timeout=1", "--image", ref, "launch", "fork", "/bin/await", 15).returncode == 124


def test_a_dry_run_prints_the_command_as_it_is_inside(run, errands):
    (line,) = said(run("--dry-run", "--image", saved(tar(errands)), "errands", "write", "result"))
    words = shlex.split(line)
    assert words[0].startswith("/.emutrace/")
    assert words[-4:] == ["--", "/bin/errands", "write", "result"]
    assert [each.name for each in Path().iterdir()] == ["image.tar"]


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["sh"], 127, "sh: not found in the image"),
        (["./fib"], 127, "write /checkout/fib"),
        (["/checkout/fib"], 127, "ld-linux-aarch64.so.1, which the image lacks"),
        (["/data"], 126, "/data is neither an ELF program"),
        ([], 127, "give a PROGRAM"),
        (["-w", "/absent", "/data"], 125, "/absent is no folder in the image"),
        (["--sysroot", "/", "/data"], 125, "leave out --sysroot"),
    ],
)
def test_what_cannot_start_is_told_in_a_line(build, arguments, status, complaint):
    shutil.copy(build("fib.c", "aarch64", "-O1"), "fib")
    ref = saved(tar(file("data", b"text")), WorkingDir="/app")
    open_image(ref)
    result = cli("run", "--image", ref, *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1)
    assert complaint in result.stderr


def test_a_host_without_user_namespaces_is_pointed_to_vm(run, errands):
    # The limit is set in a namespace of the test's own, and ends with it.
    before = (*AS_ROOT, 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"', "sh")
    result = run("--image", saved(tar(errands)), "errands", before=before)
    assert result.returncode == 125
    assert result.stderr.endswith("use `emutrace vm --image`, which needs none\n")


def test_without_an_overlay_the_image_is_read_only_and_says_so(run, errands):
    """Linux stacks no more than two overlays, so it refuses ours on a cache that is two deep."""
    script = """
        mkdir deep; mount -t tmpfs none deep; mkdir deep/0
        for n in 1 2; do
            mkdir deep/$n deep/upper$n deep/work$n
            mount -t overlay none deep/$n \
                -o lowerdir=deep/$((n - 1)),upperdir=deep/upper$n,workdir=deep/work$n,userxattr
        done
        EMUTRACE_CACHE=deep/2 exec "$@"
    """
    ref = saved(tar(errands, file("motd", b"image"), symlink("sbin", "/bin"), file("tmp")))
    words = "read /motd write /motd write /bin/x write /x write /tmp/x write result"
    result = run("--image", ref, "/sbin/errands", *words.split(), before=(*AS_ROOT, script, "sh"))
    assert said(result) == ["image", *["Read-only file system"] * 3, "ok", "ok"]
    assert "only /checkout and /tmp can be written" in result.stderr


def test_a_failing_test_in_debian_for_arm64_is_reproduced(run, build, monkeypatch, tmp_path):
    """It downloads from Debian's archive."""
    monkeypatch.setenv("EMUTRACE_CACHE", str(cache := tmp_path / "cache"))  # apt takes no colon.
    root = fetch_sysroot(by_name("aarch64"), ["dash", "grep"]).resolve()
    shutil.copy(build("process/crash.c", "aarch64", "-O1", "-w", "-pthread"), "crash")
    Path("test.sh").write_text(
        "#!/usr/bin/dash -e\necho a >/x; grep -c a </x | grep 1\n./crash store\n"
    )
    Path("test.sh").chmod(0o755)
    ref = saved(subprocess.check_output(["tar", "-C", root, "-c", "."]))
    result = run("--image", ref, "-e", "QEMU_CPU=cortex-a57", "./test.sh")
    assert (result.returncode, result.stdout) == (128 + signal.SIGSEGV, "1\n"), result.stderr
    assert "crash.c:17" in result.stderr
    processes = emutrace.open("trace.emutrace").info(False)["processes"]
    assert {each["command"][0] for each in processes} == {"/usr/bin/dash", "grep", "./crash"}
    shutil.rmtree(cache)  # Pytest would keep it.
