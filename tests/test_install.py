"""The package does its main job when installed from a wheel, away from the checkout."""

import os
import shutil
import subprocess
import sys

from tests.support import CHECKOUT


def test_a_wheel_built_from_the_source_archive_traces_a_program(build, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    clutter = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=clutter)
    subprocess.run([sys.executable, "-m", "build", "-o", "dist", source], check=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    shutil.rmtree(source)
    install = ["pip", "install", "--no-deps", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", *install], check=True)

    def emutrace(*arguments, **options):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        command = [site / "bin/emutrace", *arguments]
        options |= {"capture_output": True, "text": True, "check": True}
        return subprocess.run(command, env=environment, **options)

    program = build("fib.c", "aarch64")
    assert str(site) in emutrace("run", "--dry-run", program).stdout
    assert emutrace("run", "--arch", "arm64", program).stdout == "610\n"
    assert "1,973  fib" in emutrace("report", "trace.emutrace").stdout
    assert 'write(1, "610\\n", 4) = 4' in emutrace("syscalls", "trace.emutrace").stdout
    for ignores in (False, True):  # Python, which runs this test, ignores SIGPIPE.
        shown = emutrace("run", "env", "--list-signal-handling", "env", restore_signals=not ignores)
        assert ("PIPE" in shown.stderr) == ignores and "IGNORED_SIGNALS" not in shown.stdout
    assert (site / "emutrace/images/init").read_bytes() == (CHECKOUT / "images/init").read_bytes()
    assert "emutrace_begin" in emutrace("header").stdout
    assert "wrote trace.svg" in emutrace("export", "trace.emutrace", "-f", "flamegraph").stderr
