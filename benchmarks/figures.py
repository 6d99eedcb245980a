"""The main table's rows, for programs and kernels alike."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

import emutrace
from emutrace.format.chunks import ChunkKind

Round = Mapping[str, float]  # Seconds, by mode, of runs that took turns.

# A title, two modes, and the most that their ratio should be; with "≥", the least.
RATIOS = (
    ("empty callbacks / plain", "empty", "plain", ""),
    ("`run --no-export` / empty", "unexported", "empty", "1.1"),
    ("`run` / plain", "run", "plain", "1.8"),
    ("callgrind / `run`", "callgrind", "run", "≥ 3"),
    ("`report` / plain", "report", "plain", "0.3"),
    ("`diff` / `report` on both", "diff", "reports", "1.5"),
    ("`run --mem --no-export` / empty with accesses", "mem", "empty mem", "1.3"),
    ("`record` / `run`, both `--no-export`", "record", "unexported", "1.15"),
    ("`replay` / `run`, both `--no-export`", "replay", "unexported", "1.15"),
)
SIZE_RATIO = "`record`'s size / `run`'s and the inputs'"
TARGETS = {
    **{title: target for title, _, _, target in RATIOS},
    "bits an instruction": "0.02",
    SIZE_RATIO: "1",
}


def column(rounds: Sequence[Round], path: Path) -> dict[str, str]:
    """`path` is the recording of one `run`."""
    instructions = emutrace.open(path).overview.instructions
    cells = {
        "instructions, G": f"{instructions / 1e9:.1f}",
        "plain QEMU, s": f"{median(each['plain'] for each in rounds if 'plain' in each):.1f}",
    }
    for title, over, under, _ in RATIOS:
        ratios = [each[over] / each[under] for each in rounds if over in each and under in each]
        cells[title] = f"{median(ratios):.2f}" if ratios else ""
    return {**cells, "bits an instruction": f"{8 * path.stat().st_size / instructions:.3f}"}


def sizes(replayable: Path, plain: Path) -> dict[str, str]:
    chunks = emutrace.open(replayable).reader.file.chunks
    inputs = sum(each.size for each in chunks if each.kind in (ChunkKind.FILE, ChunkKind.INPUTS))
    return {
        "compressed inputs and files, MB": f"{inputs / 1e6:.1f}",
        SIZE_RATIO: f"{replayable.stat().st_size / (plain.stat().st_size + inputs):.2f}",
    }


def build_empty_plugin(folder: Path) -> Path:
    here, plugin = Path(__file__).parent, folder / "empty.so"
    flags = ["-O2", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{here.parent / 'plugins'}"]
    subprocess.run(["cc", *flags, here / "empty_plugin.c", "-o", plugin], check=True)
    return plugin
