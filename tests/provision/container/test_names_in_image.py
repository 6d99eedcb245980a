"""Files and maps that exist only inside an image's namespace."""

import emutrace
from tests.provision.container.test_run_image import glibc
from tests.support import calls
from tests.support.images import program, saved, tar


def test_libraries_that_vanish(run, build):
    files = [program("bin/loader", build("origins/loader.c"))]
    for name in ("first", "second"):
        flags = ("-shared", "-fPIC", f"-DNAME={name}", "-DLARGE")
        files.append(program(name, build("origins/library.c", "x86_64", *flags)))
    image = saved(tar(*files, *glibc("x86_64")), platform="linux/amd64", WorkingDir="/tmp")
    ways = ("renamed", "unlinked", "memfd", "rewritten")
    done = run("--image", image, "/bin/loader", "/first", "/second", *ways)
    assert done.returncode == 0, done.stderr
    counts = calls(emutrace.Recording("trace.emutrace"))
    assert (counts["first"], "second" in counts) == (len(ways), False)


def test_a_jits_files(run, build):
    image = saved(tar(program("jit", build("origins/jit.c", "aarch64", "-O1", "-static"))))
    styles = ("late", "replaced", "deleted", "dump")
    assert run("--image", image, "/jit", *styles).returncode == 0
    counts = calls(emutrace.Recording("trace.emutrace"))
    assert [counts[f"{style}_{n}"] for style in styles for n in (1, 2, 3)] == [1, 2, 3] * 4
