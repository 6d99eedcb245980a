"""What a recording must not give away: the values of variables, and private files' bytes."""

import os
import pty
import termios
from pathlib import Path

import numpy as np
import pytest

import emutrace
from tests.support import MAIN_ARCHES, MORE_ARCHES, cli

TOKEN = "qz7Jx0-made-up-Vk3wYp9RbT2"
VARIABLES = (
    *(f"SECRET={TOKEN}", "MEASURED=by the C library's strlen"),
    *(f"CI_TOKEN={TOKEN[::-1]}", "SCANNED=byte by byte"),
)


def previews(recording, name="read"):
    return [call.args["buf"] for call in recording.syscalls(name)]


def fragments_in(recording, *secrets):
    """Give each four bytes of these that an access shows."""
    wanted = {each[at : at + 4].encode() for each in secrets for at in range(len(each) - 3)}
    numbers = np.array([int.from_bytes(each, "little") for each in wanted], np.uint32)
    values = np.unique(np.concatenate([each["value"] for each in recording.accesses()]))
    seen = np.concatenate([(values >> np.uint64(8 * at)).astype(np.uint32) for at in range(5)])
    return [each.to_bytes(4, "little") for each in np.intersect1d(seen, numbers).tolist()]


def check_variables(recording, printed):
    assert fragments_in(recording, TOKEN, TOKEN[::-1]) == []
    places = {line[:2]: int(line[3:], 16) for line in printed.splitlines()}
    (pid,) = (each.pid for each in recording.overview.processes if "variables" in each.command[0])
    for name, _, value in (each.partition("=") for each in VARIABLES[1::2]):
        found = recording.memory(places[name[:2]] + len(name) + 1, size=len(value), pid=pid)
        assert found.data == value.encode()


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
@pytest.mark.unreplayed
def test_accesses_keep_only_the_variables_that_a_child_uses(build, capfd, guest):
    program = build("memory/variables.c", guest, "-O1")
    recording = emutrace.run(["sh", "-c", str(program)], env=VARIABLES, mem=True, export=False)
    check_variables(recording, capfd.readouterr().out)


def test_nor_does_a_machines_kernel_give_them_away(build, capfd):
    program = build("memory/variables.c", "x86_64", "-O1")
    command, copies = ["sh", "-c", "/variables; true"], [f"{program}:/variables"]
    recording = emutrace.vm(command, copies=copies, env=VARIABLES, mem=True, export=False)
    check_variables(recording, capfd.readouterr().out)


def test_values_are_in_no_preview_or_command(capfd):
    script = '/bin/echo "Bearer $SECRET" PIN=$PIN; printf "%055d$SECRET"; cat /proc/self/environ'
    recording = emutrace.run(["sh", "-c", script, TOKEN], env=[f"SECRET={TOKEN}", "PIN=471"])
    assert capfd.readouterr().out.startswith(f"Bearer {TOKEN} PIN=471\n")
    recording.export("trace.json", "chrome")
    log = "\n".join(call.text for call in recording.syscalls())
    assert f'"Bearer {"*" * len(TOKEN)}", "PIN=***"' in log
    for text in (log, str(recording.info()), Path("trace.json").read_text()):
        assert TOKEN[:5] not in text
        assert "PIN=471" not in text


def test_bytes_that_others_cannot_read_have_no_preview():
    Path("closed").mkdir(0o700)
    for name, mode in (("public", 0o644), ("private", 0o640), ("closed/inside", 0o644)):
        Path(name).write_text(f"all of {name}")
        Path(name).chmod(mode)
    script = "for f in public private closed/inside; do dd if=$f status=none; done; echo hi | cat"
    recording = emutrace.run(["sh", "-c", script], export=False)
    for name in ("read", "write"):
        shown = [each for each in previews(recording, name) if each.startswith(("all", "<", "hi"))]
        assert shown[-4 - (name == "write") :][:4] == [
            *("all of public", "<withheld>", "<withheld>", "hi\n")
        ]
    assert any("<withheld>, 512) = 14" in call.text for call in recording.syscalls("read"))


@pytest.mark.parametrize(("echoes", "shown"), [(True, "typed\n"), (False, "<withheld>")])
def test_a_terminal_that_does_not_echo_is_private(echoes, shown):
    keyboard, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    modes[3] = modes[3] & ~termios.ECHO | termios.ECHO * echoes
    termios.tcsetattr(terminal, termios.TCSANOW, modes)
    os.write(keyboard, b"typed\n")
    recording = emutrace.run(["head", "-n1", os.ttyname(terminal)], export=False)
    os.close(keyboard)
    os.close(terminal)
    assert previews(recording)[-1] == shown


def test_a_write_from_a_mapping_of_a_private_file_is_withheld(build):
    Path("key").write_text(TOKEN)
    for mode, shown in ((0o644, TOKEN), (0o600, "<withheld>")):
        Path("key").chmod(mode)
        recording = emutrace.run([build("faults/print_mapped.c"), "key"], export=False)
        assert previews(recording, "write") == [shown]


def private_key():
    Path("key").write_text(f"{TOKEN}\n")
    Path("key").chmod(0o600)


def check_no_preview(recording):
    assert TOKEN[:5] not in "".join(call.text for call in recording.syscalls())
    assert "public\n" in previews(recording)


@pytest.mark.parametrize("way", ["pipe", "socket"])
def test_private_bytes_stay_so_in_pipes_and_sockets(build, capfd, way):
    private_key()
    script = f"{build('faults/splices.c')} key {way} | cat; cat key | cat; echo public | cat"
    script += '; echo "Bearer $(cat key)" >/dev/null'
    check_no_preview(emutrace.run(["sh", "-c", script], export=False))
    assert capfd.readouterr().out == f"{TOKEN}\n" * 3 + "public\n"


@pytest.mark.parametrize("guest", [*MAIN_ARCHES, *MORE_ARCHES])
@pytest.mark.unreplayed
def test_accesses_keep_no_copy_of_a_private_file(build, capfd, guest):
    private_key()
    program = build("memory/copies_key.c", guest, "-O1")
    recording = emutrace.run([program, "key"], mem=True, export=False)
    assert capfd.readouterr().out == f"{TOKEN}\n" * 3
    assert fragments_in(recording, TOKEN) == []
    assert not any(recording.memory("by_bytes", size=len(TOKEN)).known)
    assert recording.memory("line", size=6).data == b"reused"


def test_nor_does_a_line_or_a_value_of_a_private_file_show(capfd):
    Path("settings").write_text(f"# {'-' * 80}\nUSER=nobody\nTOKEN={TOKEN}\nDEBUG=1\n")
    Path("settings").chmod(0o600)
    script = 'grep TOKEN settings | cut -d= -f2; . ./settings; echo "-$TOKEN"; echo public | cat'
    check_no_preview(emutrace.run(["sh", "-c", script], export=False))
    assert capfd.readouterr().out == f"{TOKEN}\n-{TOKEN}\npublic\n"


def test_a_machine_keeps_a_private_file_out_too(build, capfd):
    private_key()
    copies = [f"{build('memory/copies_key.c', 'x86_64', '-O1')}:/copies", "key:/key"]
    copies.append(f"{build('faults/splices.c')}:/splices")
    script = "/copies /key | cat; /splices /key pipe | cat; echo public | head -n1"
    recording = emutrace.vm(["sh", "-c", script], copies=copies, mem=True, export=False)
    assert capfd.readouterr().out == f"{TOKEN}\n" * 5 + "public\n"
    check_no_preview(recording)
    assert fragments_in(recording, TOKEN) == []


def test_a_comparison_shows_no_value_that_a_program_printed():
    given = ("-e", f"SECRET={TOKEN}", "--no-export", "--html", "page.html", "--json")
    shown = cli("compare", *given, "echo", "printenv", "--", "SECRET").stdout
    assert "*" * len(TOKEN) in shown and TOKEN not in shown + Path("page.html").read_text()
