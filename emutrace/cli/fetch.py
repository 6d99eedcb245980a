"""emutrace fetch"""

import platform
from collections.abc import Callable
from pathlib import Path

import click

from emutrace.arch import ALL, VM_ARCHES, by_name, vm_arch
from emutrace.provision import kernels, trees
from emutrace.provision.debian import SUITES
from emutrace.provision.fetch import fetch_qemu, fetch_sysroot, to_stderr
from emutrace.provision.qemu import system_fetch
from emutrace.provision.qemu.build import build_qemu
from emutrace.provision.qemu.search import NoUsableQemu, Qemu, built_qemu, fetched_qemu, probe
from emutrace.provision.qemu.system import fetched_system_qemu, probe_system
from emutrace.provision.sysroot import default_root


@click.group("fetch", no_args_is_help=False)
def command() -> None:
    """Download what `doctor` misses into your cache, without root."""


@command.command()
@click.option(
    "--arch",
    "names",
    metavar="A",
    multiple=True,
    help="Try or build only this one's emulator. [default: all; with --build, the host's]",
)
@click.option("--build", is_flag=True, help="Build a current QEMU for programs. Takes minutes.")
@click.option(
    "--source",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --build: a local archive of QEMU's source.",
)
@click.option("--system", is_flag=True, help="Fetch the system emulators, for `vm`.")
@click.option(
    "--suite",
    type=click.Choice(SUITES),
    help=f"With --system: the Debian suite. [default: {system_fetch.DEFAULT_SUITE}]",
)
def qemu(
    names: tuple[str, ...], build: bool, source: Path | None, system: bool, suite: str | None
) -> None:
    """Fetch emulators that load plugins.

    It tries each of them, and prints its path.
    """
    if source and not build:
        raise click.UsageError("--source needs --build.")
    if build and system:
        raise click.UsageError("--build makes no system emulators: leave out one of the two.")
    if system:
        suite = suite or system_fetch.DEFAULT_SUITE
        paths = [fetched_system_qemu(arch, suite) for arch in [*map(vm_arch, names)] or VM_ARCHES]
        _try_each(paths, probe_system, system_fetch.fetch_system_qemu(suite))
    elif suite:
        raise click.UsageError("--suite needs --system.")
    elif build:
        architectures = [by_name(name) for name in names or [platform.machine()]]
        build_qemu(architectures, source)
        _try_each([*map(built_qemu, architectures)], probe, trees.built_qemu_tree())
    else:
        paths = [fetched_qemu(arch) for arch in [*map(by_name, names)] or ALL]
        _try_each(paths, probe, fetch_qemu())


def _try_each(paths: list[Path], check: Callable[[Path], Qemu], tree: Path) -> None:
    for path in paths:
        try:
            click.echo(check(path).path)
        except NoUsableQemu as refusal:
            advice = f"remove {tree} and fetch it again, or install emutrace again"
            raise NoUsableQemu(refusal.reason, advice) from None


@command.command()
@click.option(
    "--arch",
    "names",
    metavar="A",
    multiple=True,
    help="The guest's architecture. [default: the host's]",
)
@click.option(
    "--suite",
    type=click.Choice(SUITES),
    default=kernels.DEFAULT_SUITE,
    show_default=True,
    help="The Debian suite whose kernel to take.",
)
def kernel(names: tuple[str, ...], suite: str) -> None:
    """Fetch a kernel and busybox for `vm`.

    It prints the path of the kernel's image.
    """
    for arch in [*map(vm_arch, names)] or [vm_arch(None)]:
        image = kernels.fetch_kernel(arch, suite)
        kernels.fetch_busybox(arch)
        click.echo(image)


@command.command()
@click.option(
    "--arch",
    "names",
    metavar="A",
    multiple=True,
    help="The guest's architecture. [default: each one that has no sysroot]",
)
@click.option(
    "--with",
    "packages",
    metavar="PACKAGE",
    multiple=True,
    help="Add a Debian package and its dependencies. Repeat it, or separate names with commas.",
)
def sysroot(names: tuple[str, ...], packages: tuple[str, ...]) -> None:
    """Fetch a guest's C and C++ libraries.

    It prints the sysroot's path.
    """
    if packages and not names:
        raise click.UsageError("--with needs --arch.")
    architectures = [*map(by_name, names)] or [arch for arch in ALL if not default_root(arch)]
    if not architectures:
        to_stderr("every architecture has a sysroot; --arch fetches one all the same")
    extra = [name for listed in packages for name in listed.split(",")]
    for arch in architectures:
        click.echo(fetch_sysroot(arch, extra))
