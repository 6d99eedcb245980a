"""Tiny kernels in each of the formats, for what Debian's kernels do not show."""

import bz2
import gzip
import lzma
import os
import struct
import subprocess
from itertools import accumulate

import lz4.block
import lz4.frame
import zstandard

BASE = 0xFFFF_8000_1000_0000
BANNER = b"Linux version 5.10.0-tiny (nobody@nowhere) (cc) #1 SMP\n\0"
DATA, TABLES = 0x8000, 0xA000
COMM = 0x5A8
LONG_NAME = "long" * 60  # Its length takes two bytes.
SYMBOLS = [
    (0x100, "T_stext"),
    (0x100, "T__pi_copy"),
    (0x100, "T__copy"),
    (0x100, "Tcopy"),
    (0x140, "t$x"),
    (0x150, "t.L12"),
    (0x1F0, "t__pfx_padded"),
    (0x200, "Tpadded"),
    (0x240, "ttwin"),
    (0x280, "ttwin"),
    (0x2C0, "trenamed.llvm.123"),
    (0x300, "tnarrowed.isra.0"),
    (0x340, "T__x86_indirect_thunk_rax"),
    (0x380, "tset_return_thunk"),
    (0x3C0, "t" + LONG_NAME),
    (0x400, "tpadded.cold"),
    (0x410, "ttwin.cold"),
    (0x420, "ttwin.cold"),
    *((0x1000 + 16 * n, f"tfiller{n}") for n in range(1100)),
    (0x6000, "T_etext"),
    (DATA, "Tinit_task"),  # Marked as code, as happens on x86.
]
REPEATED = bytes(range(32))  # The code at 0x2000 and at 0x3000.


def image(layout="6.4", symbols=SYMBOLS):
    """An arm64 Image with kallsyms as Linux has laid it out since some version."""
    data = bytearray(TABLES)
    data[56:60] = b"ARM\x64"
    data[0x100:0x6000] = b"".join(struct.pack("<I", n) for n in range(0x100, 0x6000, 4))
    data[0x2000:0x2020] = data[0x3000:0x3020] = REPEATED
    data[0x7000 : 0x7000 + len(BANNER)] = BANNER
    data[DATA + COMM : DATA + COMM + 7] = b"swapper"
    for head in range(0x9000, 0x9100, 16):
        struct.pack_into("<QQ", data, head, BASE + head, BASE + head)

    names = [_length(len(name)) + name.encode() for _, name in symbols]
    tokens = [bytes([code or 1, 0]) for code in range(256)]
    tables = {
        "offsets": _numbers("i", [offset for offset, _ in symbols]),
        "base": _numbers("Q", [BASE]),
        "count": _numbers("I", [len(names)]),
        "names": b"".join(names),
        "markers": _numbers("I", list(accumulate(map(len, names), initial=0))[:-1:256]),
        "order": b"".join(n.to_bytes(3, "big") for n in range(len(names))),
        "tokens": b"".join(tokens),
        "index": _numbers("H", range(0, 512, 2)),
    }
    order = {
        "5.10": "offsets base count names markers tokens index",
        "6.2": "offsets base count names markers order tokens index",
        "6.4": "count names markers tokens index offsets base order",
        "7.0": "count names markers tokens index relative order",
    }
    for table in order[layout].split():
        data += bytes(-len(data) % (4 if layout == "7.0" else 8))
        if table == "relative":
            data += _numbers("i", [at - len(data) - 4 * n for n, (at, _) in enumerate(symbols)])
        else:
            data += tables[table]
    return bytes(data + bytes(-len(data) % 4096))


def lz4_legacy(data):
    block = lz4.block.compress(data, store_size=False)
    return b"\x02\x21\x4c\x18" + len(block).to_bytes(4, "little") + block


COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data, mtime=0),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "zstd": zstandard.compress,
    "lz4": lz4.frame.compress,
    "lz4 legacy": lz4_legacy,
}


def zboot(payload):
    return struct.pack("<4s4sII48x", b"MZ", b"zimg", 64, len(payload)) + payload + bytes(99)


def bzimage(payload):
    header = bytearray(0x400)
    header[0x1F1], header[0x202:0x206], header[0x236] = 1, b"HdrS", 1
    struct.pack_into("<H", header, 0x20E, 0x100)
    header[0x300:0x30D] = b"5.10.0-tiny ("
    struct.pack_into("<II16xI", header, 0x248, 0, len(payload), 1 << 20)
    return bytes(header) + payload


SOURCE = """
const char linux_banner[] = "Linux version 5.10.0-tiny (nobody@nowhere) (cc) #" BUILD "\\n";
typedef struct { int counter; } atomic_t;
enum state { ASLEEP = -1, RUNNING, READY = 0, STOPPED = 4 };
struct task_struct {
    long flags;
    unsigned bit : 1;
    union { struct { short low; const atomic_t usage; }; void *whole; };
    char comm[16];
    enum state state;
    int grid[2][3];
} init_task = {.comm = "swapper"};
int start_kernel(void) { return init_task.state; }
"""


def vmlinux(folder, *flags, triplet="x86_64-linux-gnu", build="1"):
    source, output = folder / "fs/exec.c", folder / f"vmlinux-{build}"
    source.parent.mkdir(exist_ok=True)
    source.write_text(SOURCE)
    (folder / "script").write_text(
        "SECTIONS { . = 0xffffffff81000000; .text : { *(.text) } .notes : { *(.note*) }"
        " .rodata : { *(.rodata) } .data : { *(.data) *(.BTF) } }"
    )
    options = ["-O1", "-fpie", "-nostdlib", "-static", "-Wl,-estart_kernel", f"-T{folder}/script"]
    options += [f'-DBUILD="{build}"', *flags]
    command = [f"{triplet}-gcc", *options, source.relative_to(folder), "-o", output]
    variables = {**os.environ, "PWD": "/proc/self/cwd"}  # So the folder's name is not in the file.
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return output


def _length(length):
    return bytes([length] if length < 0x80 else [length & 0x7F | 0x80, length >> 7])


def _numbers(code, values):
    return struct.pack(f"<{len(values)}{code}", *values)
