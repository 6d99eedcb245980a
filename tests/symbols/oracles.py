"""What independent tools say about a file."""

import json
import os
import re
import subprocess
from typing import NamedTuple

MACHINES = {
    "Advanced Micro Devices X86-64": "x86_64-linux-gnu",
    "AArch64": "aarch64-linux-gnu",
    "RISC-V": "riscv64-linux-gnu",
    "ARM": "arm-linux-gnueabihf",
    "Intel 80386": "i686-linux-gnu",
    "IBM S/390": "s390x-linux-gnu",
}
TRIPLETS = list(MACHINES.values())
TOP = 2**64 - 1


class Symbol(NamedTuple):
    name: str
    start: int
    size: int
    kind: str


def run(*command, lines=()):
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


def symbols(path):
    rows = re.findall(
        r"^ *\d+: (\w+) +(\w+) (FUNC|IFUNC|<OS specific>: 10) +\w+ +\w+ +(?:\[\w+\] +)?"
        r"\d+ ([^@\n]+)",
        run("readelf", "-sW", path),
        re.MULTILINE,
    )
    mask = ~1 if re.search(r"Machine: +ARM", run("readelf", "-h", path)) else ~0
    return [Symbol(name, int(at, 16) & mask, int(size, 0), kind) for at, size, kind, name in rows]


def symbol(path, name):
    return next(s for s in symbols(path) if s.name == name)


def sections(path):
    """By name: the range of its addresses, and its offset in the file."""
    rows = re.findall(r"\] (\.\S+) +\w+ +(\w+) (\w+) (\w+)", run("readelf", "-SW", path))
    return {
        name: (range(int(at, 16), int(at, 16) + int(size, 16)), int(offset, 16))
        for name, at, offset, size in rows
    }


def unwind_records(path):
    pairs = re.findall(r" FDE .*pc=(\w+)\.\.(\w+)", run("readelf", "-wNf", path))
    return [range(int(start, 16), int(end, 16)) for start, end in pairs if start != end]


def positions(path, addresses):
    """For each address its (function, file, line) levels, outermost first."""
    command = ("llvm-symbolizer", "--output-style=JSON", "--no-demangle", "-e", path)
    answers = map(json.loads, run(*command, lines=map(hex, addresses)).splitlines())
    return [
        [(s["FunctionName"], os.path.normpath(s["FileName"]), s["Line"]) for s in a["Symbol"][::-1]]
        for a in answers
    ]


def stripped(path, folder, *options):
    output = folder / "stripped"
    if options == ("--strip-sections",):
        run("llvm-objcopy", *options, path, output)
    else:
        machine = re.search(r"Machine: +(.*)", run("readelf", "-h", path))[1]
        run(f"{MACHINES[machine]}-objcopy", "--strip-all", *options, path, output)
    return output


def walk(image):
    """Every answer of an image, as (start, end, function)."""
    start = 0
    while start < TOP:
        function, end = image.function_at(start)
        assert end > start
        yield start, end, function
        start = end


def names(image):
    return {function.name for _, _, function in walk(image) if function}
