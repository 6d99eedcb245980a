"""The real consumers of the exported formats."""

import json
import os
import re
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.perfetto.download import cached

SPEEDSCOPE = "speedscope@1.25.0"
FIREFOX_PROFILER = "@firefox-devtools/profiler-cli@0.10.0"
CHROMIUM = (
    *("chromium", "--headless", "--no-sandbox", "--no-first-run", "--enable-unsafe-swiftshader"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
    "--window-size=1200,2000",
    "--virtual-time-budget=60000",  # Virtual time waits for the page, however slow the machine.
)


def output_of(*command, **options):
    """A consumer must also have nothing to complain of."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def npm_package(wanted):
    """Unpack it without its dependencies, and run none of its scripts."""

    def unpack(scratch):
        subprocess.run(["npm", "pack", "--silent", wanted], cwd=scratch, check=True)
        with tarfile.open(next(scratch.glob("*.tgz"))) as archive:
            archive.extractall(scratch)
        return scratch / "package"

    return cached(re.sub(r"\W+", "-", wanted).strip("-"), unpack)


def rendered(path, fragment=""):
    """Give a page's markup after its scripts have run."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        url = Path(path).absolute().as_uri() + fragment
        command = [*CHROMIUM, f"--user-data-dir={profile}", "--dump-dom", url]
        return subprocess.run(
            command, capture_output=True, text=True, timeout=300, check=True
        ).stdout


@contextmanager
def firefox_profiler(path):
    """Yield a function that puts a question to the profiler's own command line."""
    program = "node", npm_package(FIREFOX_PROFILER) / "dist/profiler-cli.js"
    with tempfile.TemporaryDirectory() as folder:
        env, session = os.environ | {"PROFILER_CLI_SESSION_DIR": folder}, ("--session", "test")
        # `load` gives its daemon half a second to start, which a busy machine misses.
        command = [*program, "--daemon", Path(path).absolute(), *session]
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as daemon:
            try:
                deadline = time.monotonic() + 250
                probe = [*program, "profile", "info", *session]
                # A question that comes before the daemon has signed in may delete its socket.
                while (
                    not Path(folder, "current.txt").exists()
                    or subprocess.run(probe, env=env, capture_output=True).returncode
                ):
                    assert daemon.poll() is None
                    assert time.monotonic() < deadline
                    time.sleep(0.5)
                yield lambda *w: json.loads(output_of(*program, *w, *session, "--json", env=env))
            finally:
                daemon.kill()
