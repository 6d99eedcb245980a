"""Socket addresses as small objects."""

import socket
from collections.abc import Callable

from emutrace.arch import Arch
from emutrace.syscalls.strings import text, until_nul
from emutrace.syscalls.tables import constants

Fields = dict[str, object]


def socket_address(arch: Arch, raw: bytes) -> Fields | None:
    """Decode a sockaddr. One of an unknown family, or too short for its own, keeps its bytes."""
    if len(raw) < 2:
        return None
    number, body = int.from_bytes(raw[:2], arch.byte_order), raw[2:]
    family = constants(arch)["AF"].get(number, str(number))
    shortest, decode = FAMILIES.get(family, (0, _unknown))
    return {"family": family, **(decode if len(body) >= shortest else _unknown)(arch, body)}


def _unix(arch: Arch, body: bytes) -> Fields:
    if not body:
        return {}
    return {"path": until_nul(body)} if body[0] else {"abstract": text(body[1:])}


def _inet(arch: Arch, body: bytes) -> Fields:
    return {"address": socket.inet_ntoa(body[2:6]), "port": int.from_bytes(body[:2], "big")}


def _inet6(arch: Arch, body: bytes) -> Fields:
    address = socket.inet_ntop(socket.AF_INET6, body[6:22])
    fields: Fields = {"address": address, "port": int.from_bytes(body[:2], "big")}
    if flow := int.from_bytes(body[2:6], "big"):
        fields["flowinfo"] = flow
    if scope := int.from_bytes(body[22:26], arch.byte_order):
        fields["scope_id"] = scope
    return fields


def _netlink(arch: Arch, body: bytes) -> Fields:
    return {
        "pid": int.from_bytes(body[2:6], arch.byte_order),
        "groups": hex(int.from_bytes(body[6:10], arch.byte_order)),
    }


def _unknown(arch: Arch, body: bytes) -> Fields:
    return {"data": text(body)}


# The fewest bytes that must follow the family, and their decoder.
FAMILIES: dict[str, tuple[int, Callable[[Arch, bytes], Fields]]] = {
    "AF_UNIX": (0, _unix),
    "AF_INET": (6, _inet),
    "AF_INET6": (22, _inet6),
    "AF_NETLINK": (10, _netlink),
}
