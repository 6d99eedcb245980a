from functools import cache

import pytest

import emutrace


@pytest.fixture(scope="session")
def recorded(build, tmp_path_factory):
    """Build and record once: recorded("fib.c", "aarch64", "-O2", arguments=("x",), last=100)."""

    @cache
    def record(source, guest, *flags, compiler="gcc", arguments=(), **options):
        program = build(str(source), guest, "-w", "-pthread", *flags, compiler=compiler)
        output = tmp_path_factory.mktemp("recorded") / "run"
        return emutrace.run([program, *arguments], output=output, export=False, **options)

    return record
