"""Decodes one recorded syscall. Each signature is compiled to readers when it is first met."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from emutrace.arch import Arch
from emutrace.base.c import RESULT_RESTART, RESULT_SIGRETURN, CaptureSize
from emutrace.syscalls.capture import Memory
from emutrace.syscalls.needs import REGISTERS
from emutrace.syscalls.pointers import Pointer, Reader
from emutrace.syscalls.scalars import U32, Converter, Scalars
from emutrace.syscalls.signatures import HALVES, WIDE, Catalog, Parameter, Signature, parse_type
from emutrace.syscalls.strings import show
from emutrace.syscalls.tables import as_made, names

MAX_ERRNO = 4095

RAW = Signature(
    tuple(Parameter(f"arg{n}", n, parse_type("hex")) for n in range(REGISTERS)), parse_type("long")
)


class Decoded(NamedTuple):
    name: str
    args: dict[str, object]  # By parameter name, in order; ready for JSON.
    result: int | str | None  # None when it never returned; -1 on failure.
    error: str | None

    def text(self) -> str:
        """Give one line in the manner of strace, safe for a terminal."""
        arguments = ", ".join(map(show, self.args.values()))
        line = f"{self.name}({arguments}) = {'?' if self.result is None else self.result}"
        return f"{line} {self.error}" if self.error else line


Arguments = Callable[[Sequence[int], int | None, Memory], dict[str, object]]


class _Decoding(NamedTuple):
    arguments: Arguments
    result: Converter


class _Decoder:
    def __init__(self, arch: Arch) -> None:
        self.arch = arch
        self.names = names(arch)
        self.catalog = Catalog(arch)
        self.scalars = Scalars(arch)
        self.errors = self.scalars.constants["ERRNO"]
        self.choosers: dict[str, Callable[[Sequence[int]], _Decoding]] = {}

    def decode(
        self, number: int, registers: Sequence[int], result: int | None, memory: Memory
    ) -> Decoded:
        name = self.names.get(number, "")
        plan = (self.choosers.get(name) or self._chooser(name))(registers)
        name = name or str(number)
        if result is None or result in (RESULT_RESTART, RESULT_SIGRETURN):
            error = "ERESTARTSYS" if result == RESULT_RESTART else None
            return Decoded(name, plan.arguments(registers, None, memory), None, error)
        if -MAX_ERRNO <= result < 0:
            error = self.errors.get(-result) or str(-result)
            return Decoded(name, plan.arguments(registers, None, memory), -1, error)
        value = plan.result(result)
        assert isinstance(value, int | str)
        return Decoded(name, plan.arguments(registers, result, memory), value, None)

    def _chooser(self, name: str) -> Callable[[Sequence[int]], _Decoding]:
        """Compile a syscall. Which plan fits a call may depend on its command."""
        signatures = self.catalog.signatures(name) or {"": RAW}
        plans = {command: self._plan(signature) for command, signature in signatures.items()}
        general = plans.pop("")
        if plans:
            selector = next(p for p in signatures[""].parameters if p.type.detail.isupper())
            register, convert = selector.register, self.scalars.converter(selector.type)
            self.choosers[name] = lambda registers: plans.get(
                str(convert(registers[register])).partition("|")[0], general
            )
        else:
            self.choosers[name] = lambda _: general
        return self.choosers[name]

    def _plan(self, signature: Signature) -> _Decoding:
        parameters = signature.parameters
        readers = [(each.name, self._reader(signature, each)) for each in parameters]
        optional = [(p.name, {*p.type.needs.split(",")}) for p in parameters if p.type.needs]

        def arguments(
            registers: Sequence[int], result: int | None, memory: Memory
        ) -> dict[str, object]:
            args = {name: read(registers, result, memory) for name, read in readers}
            for name, flags in optional:
                if flags.isdisjoint(str(args["flags"]).split("|")):
                    del args[name]
            return args

        convert = self.scalars.converter(signature.result)
        if parameters and parameters[-1].type.kind == "words":
            return _Decoding(self._through_memory(arguments, parameters[-1]), convert)
        return _Decoding(arguments, convert)

    def _through_memory(self, outer: Arguments, block: Parameter) -> Arguments:
        """Old calls pass a block of words; show those as the arguments that they stand for."""
        choose = self._chooser(block.type.detail)
        struct = self.catalog.struct("L" * REGISTERS)

        def arguments(
            registers: Sequence[int], result: int | None, memory: Memory
        ) -> dict[str, object]:
            args = outer(registers, result, memory)
            raw = memory.get((block.register, CaptureSize.FIXED, False), b"")
            if len(raw) >= struct.size:
                del args[block.name]
                words = struct.unpack_from(raw)
                args |= choose(words).arguments(words, result, {})
            return args

        return arguments

    def _reader(self, signature: Signature, parameter: Parameter) -> Reader:
        register, kind = parameter.register, parameter.type.kind
        if kind == "words":
            return lambda registers, *_: self.scalars.address(registers[register])
        if parameter.type.direction:
            return Pointer(self.catalog, self.scalars, signature, parameter).reader()
        convert = self.scalars.converter(parameter.type)
        if self.arch.bits == 32 and kind in WIDE | HALVES:
            high_first = kind == "high_low" or (kind in WIDE and self.arch.byte_order == "big")
            low, high = (register + 1, register) if high_first else (register, register + 1)
            return lambda registers, *_: convert(registers[high] << 32 | registers[low] & U32)
        return lambda registers, _, __: convert(registers[register])


_decoders: dict[str, _Decoder] = {}


def decode(
    arch: Arch, number: int, arguments: Sequence[int], result: int | None, memory: Memory
) -> Decoded:
    """Decode a call from its six registers, its signed result and what `captures` asked for."""
    arch, number = as_made(arch, number)
    if arch.name not in _decoders:
        _decoders[arch.name] = _Decoder(arch)
    return _decoders[arch.name].decode(number, arguments, result, memory)
