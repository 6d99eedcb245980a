"""emutrace doctor"""

import json

import click

from emutrace.arch import ALL, by_name
from emutrace.base.text import printable
from emutrace.cli import options
from emutrace.provision.checkup import Checkup, Finding, VmCheckup, check
from emutrace.provision.sysroot import HOST


@click.command()
@click.option("--arch", "names", metavar="A", multiple=True, help="Check only this architecture.")
@click.option("--vm", "needs_vm", is_flag=True, help="Fail also if `vm` lacks something.")
@options.as_json
def command(names: tuple[str, ...], needs_vm: bool, as_json: bool) -> int:
    """Show each architecture's emulators, sysroot and kernel, and how to get what is missing.

    The exit status is 1 if `run` lacks something.
    """
    checkups = [check(arch) for arch in [*map(by_name, names)] or ALL]
    ready = all(checkup.ready for checkup in checkups)
    if needs_vm:
        ready &= all(checkup.vm.ready for checkup in checkups if checkup.vm)
    if as_json:
        click.echo(json.dumps({"ready": ready, "architectures": [*map(_as_json, checkups)]}))
    else:
        for checkup in checkups:
            click.secho(checkup.arch.name, bold=True)
            _show("qemu", checkup.qemu)
            if checkup.built_qemu:
                _show("built", checkup.built_qemu, "yellow")
            _show("sysroot", checkup.sysroot)
            if checkup.vm:
                colour = "red" if needs_vm else "yellow"
                _show("vm qemu", checkup.vm.qemu, colour)
                _show("kernel", checkup.vm.kernel, colour)
    return 0 if ready else 1


def _show(part: str, finding: Finding, colour_if_missing: str = "red") -> None:
    if finding.remedy:
        status, detail = click.style("missing", fg=colour_if_missing), str(finding.problem)
    else:
        status = click.style("ok     ", fg="green")
        detail = "the host's own libraries" if finding.path == HOST else str(finding.path)
    version = f" ({finding.version})" if finding.version else ""
    click.echo(f"  {part:8} {status}  {printable(detail + version)}")
    for remark in finding.remarks:
        click.echo(f"  {'':8} {'note':7}  {printable(remark)}")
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

    def emulator(finding: Finding) -> dict[str, str | None]:
        return {**part(finding), "version": finding.version}

    def machine(vm: VmCheckup) -> dict[str, object]:
        return {"ready": vm.ready, "qemu": emulator(vm.qemu), "kernel": part(vm.kernel)}

    return {
        "arch": checkup.arch.name,
        "ready": checkup.ready,
        "qemu": emulator(checkup.qemu),
        "built_qemu": emulator(checkup.built_qemu) if checkup.built_qemu else None,
        "sysroot": part(checkup.sysroot),
        "vm": machine(checkup.vm) if checkup.vm else None,
    }
