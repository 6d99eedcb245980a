"""`emutrace fetch`."""

import click

from emutrace.arch import ALL, by_name
from emutrace.guest.fetch import fetch_qemu, fetch_sysroot, to_stderr
from emutrace.guest.qemu import NoUsableQemu, fetched_qemu, probe
from emutrace.guest.sysroot import default_root


@click.group("fetch", no_args_is_help=False)
def command() -> None:
    """Download what `doctor` misses into your cache, without root."""


@command.command()
@click.option("--arch", "names", metavar="A", multiple=True, help="Try only this one's emulator.")
def qemu(names: tuple[str, ...]) -> None:
    """Fetch user-mode emulators that load plugins, try them, and print their paths."""
    architectures = [*map(by_name, names)] or ALL
    tree = fetch_qemu()
    for arch in architectures:
        try:
            click.echo(probe(fetched_qemu(arch)).path)
        except NoUsableQemu as refusal:
            advice = f"remove {tree} and fetch it again, or install emutrace again"
            raise NoUsableQemu(refusal.reason, advice) from None


@command.command()
@click.option(
    "--arch",
    "names",
    metavar="A",
    multiple=True,
    help="The guest's architecture. By default, each one that has no sysroot.",
)
@click.option(
    "--with",
    "packages",
    metavar="PACKAGE",
    multiple=True,
    help="Add a Debian package and its dependencies. Repeat it, or separate names with commas.",
)
def sysroot(names: tuple[str, ...], packages: tuple[str, ...]) -> None:
    """Fetch a guest's C and C++ libraries, and print the sysroot's path."""
    if packages and not names:
        raise click.UsageError("--with needs --arch.")
    architectures = [*map(by_name, names)] or [arch for arch in ALL if not default_root(arch)]
    if not architectures:
        to_stderr("every architecture has a sysroot; --arch fetches one all the same")
    extra = [name for listed in packages for name in listed.split(",")]
    for arch in architectures:
        click.echo(fetch_sysroot(arch, extra))
