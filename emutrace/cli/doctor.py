"""`emutrace doctor`."""

import json

import click

from emutrace.arch import ALL, by_name
from emutrace.guest.checkup import Checkup, Finding, check
from emutrace.guest.sysroot import HOST
from emutrace.text import printable


@click.command("doctor")
@click.option("--arch", "names", metavar="A", multiple=True, help="Check only this architecture.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.pass_context
def command(context: click.Context, names: tuple[str, ...], as_json: bool) -> None:
    """Show each architecture's QEMU and sysroot, and how to get what is missing.

    The exit status is 1 if something is missing.
    """
    checkups = [check(arch) for arch in [*map(by_name, names)] or ALL]
    ready = all(checkup.ready for checkup in checkups)
    if as_json:
        click.echo(json.dumps({"ready": ready, "architectures": [*map(_as_json, checkups)]}))
    else:
        for checkup in checkups:
            click.secho(checkup.arch.name, bold=True)
            _show("qemu", checkup.qemu)
            _show("sysroot", checkup.sysroot)
    context.exit(0 if ready else 1)


def _show(part: str, finding: Finding) -> None:
    if finding.remedy:
        status, detail = click.style("missing", fg="red"), str(finding.problem)
    else:
        status = click.style("ok     ", fg="green")
        detail = "the host's own libraries" if finding.path == HOST else str(finding.path)
    version = f" ({finding.version})" if finding.version else ""
    click.echo(f"  {part:8} {status}  {printable(detail + version)}")
    if finding.remedy:
        click.echo(f"  {'':8} {'fix':7}  {finding.remedy.command or finding.remedy.advice}")


def _as_json(checkup: Checkup) -> dict[str, object]:
    def part(finding: Finding) -> dict[str, str | None]:
        remedy = finding.remedy
        return {
            "path": str(finding.path) if finding.path else None,
            "problem": finding.problem,
            "fix": (remedy.command or remedy.advice) if remedy else None,
        }

    return {
        "arch": checkup.arch.name,
        "ready": checkup.ready,
        "qemu": {**part(checkup.qemu), "version": checkup.qemu.version},
        "sysroot": part(checkup.sysroot),
    }
