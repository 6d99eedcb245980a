"""Real programs, each with work that grows in step with a size."""

import platform
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from emutrace.arch import Arch, by_name
from emutrace.provision.fetch import fetch_sysroot

# QEMU's default Arm CPU spends most of its time on pointer authentication in Debian's programs,
# which would flatter every ratio.
CPU_MODELS = {"aarch64": "cortex-a57"}

SQL = """
create table t(id integer primary key, k integer, v text);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 50000)
insert into t select i, i * 7919 % 100003, printf('row %d', i * 31 % 9973) from n;
create index by_k on t(k);
create index by_v on t(v);
select count(*), sum(length(b.v)) from t a join t b on a.k = b.id;
select v, count(*) from t group by v order by 2 desc, 1 limit 1;
drop table t;
"""

PYTHON = """
import ast, collections, json, re, sys, textwrap
source = open(textwrap.__file__).read()
for _ in range(int(sys.argv[1]) * 10):
    words = collections.Counter(re.findall(r"\\w+", ast.unparse(ast.parse(source))))
    textwrap.fill(json.dumps(sorted(json.loads(json.dumps(words)).items())))
"""


def sqlite3(size: int, folder: Path) -> list[str]:
    (folder / "load.sql").write_text(SQL * size)
    return [":memory:", f".read {folder / 'load.sql'}"]


def python3(size: int, folder: Path) -> list[str]:
    return ["-I", "-c", PYTHON, str(size)]


def text_file(size: int, folder: Path) -> str:
    path = folder / f"text-{size}"
    if path.exists():
        return str(path)
    rng = random.Random(1)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    with path.open("w") as text:
        for _ in range(size):
            text.write(" ".join(rng.choices(words, weights, k=400_000)))
    return str(path)


def gzip(size: int, folder: Path) -> list[str]:
    """Its blocks are short and its branches follow its input, which makes it the hard case."""
    return ["-c", text_file(size, folder)]


def xz(size: int, folder: Path) -> list[str]:
    """Two busy threads."""
    return ["-T2", "-3", "--block-size=512KiB", "-c", text_file(size, folder)]


WORKLOADS = {each.__name__: each for each in (sqlite3, python3, gzip, xz)}
PACKAGES = ("sqlite3", "python3", "gzip", "xz-utils")


@dataclass(frozen=True)
class Workload:
    name: str
    arch: Arch
    root: Path
    arguments: Callable[[int, Path], list[str]]

    @classmethod
    def find(cls, name: str, arch: Arch) -> "Workload":
        """Take the host's own programs where they fit, so that callgrind can run them too."""
        is_native = arch is by_name(platform.machine())
        root = Path("/") if is_native else fetch_sysroot(arch, PACKAGES)
        return cls(name, arch, root, WORKLOADS[name])

    @property
    def is_native(self) -> bool:
        return self.root == Path("/")

    def command(self, size: int, folder: Path) -> list[str]:
        return [str(self.root / "usr/bin" / self.name), *self.arguments(size, folder)]
