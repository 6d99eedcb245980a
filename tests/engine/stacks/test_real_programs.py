"""Debian's own programs trace with balanced stacks, and with no guess."""

import pytest

from tests.engine.stacks.claims import assert_balanced
from tests.support import perfetto

SQL = """
create table t(n, s);
with recursive c(n) as (select 1 union all select n + 1 from c where n < 20000)
insert into t select n, hex(n * 7919) from c;
select count(distinct s) from t;
"""
PYTHON = """
import json, re, signal, threading
def work():
    for n in range(2000):
        try: json.loads(re.sub('1', '', str(n)))
        except ValueError: pass
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
thread = threading.Thread(target=work)
thread.start(); work(); thread.join()
signal.setitimer(signal.ITIMER_REAL, 0)
"""
# A function's `return` is a longjmp, and so is an error in arithmetic.
BASH = """
trap 'caught=1' USR1
f() { if (($1)); then f $(($1 - 1)); else kill -USR1 $$; fi; return 3; }
for i in {1..100}; do f 5; let 1/0 2>/dev/null; done
true
"""
COMMANDS = {
    "sqlite3": ["/usr/bin/sqlite3", ":memory:", SQL],
    "python3": ["/usr/bin/python3", "-c", PYTHON],
    "git": ["/usr/bin/git", "diff", "--no-index", "--no-ext-diff", "/etc/passwd", "/etc/group"],
    "bash": ["/bin/bash", "-c", BASH],
}
DEEPEST_EXIT = 12


@pytest.mark.parametrize("name", COMMANDS)
def test_stacks_are_balanced(trace, name):
    recording = trace(*COMMANDS[name])
    assert recording.outcome.exit_status == (name == "git")
    assert_balanced(recording)
    (last,) = recording.syscalls("exit_group", stacks=True)
    frames = [frame.function for frame in last.frames if not frame.inlined]
    assert frames[1] == "__libc_start_main"
    assert frames[-1] == "_exit"
    assert len(frames) <= DEEPEST_EXIT


def test_a_jit_that_throws_keeps_one_stack(trace):
    script = "for (let i = 0; i < 100; i++) try { (() => { throw 1 })() } catch {}; process.abort()"
    recording = trace("node", "-e", script, export=True)
    assert "node::Start" in [frame.function for frame in recording.stacks()[0].frames]
    with perfetto.loaded("trace.pftrace") as query:
        assert query("select name from track where name glob 'fibre*'") == []
