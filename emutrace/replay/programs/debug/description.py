"""QEMU's description of the registers, as gdb needs it for a program of Linux."""

from copy import deepcopy
from xml.etree.ElementTree import Element, SubElement, tostring

from emutrace.arch import Arch


def describe_registers(qemus: Element, arch: Arch) -> tuple[bytes, dict[int, bytes]]:
    """Give the XML, and the values of the registers that were added, by their numbers."""
    target, added = deepcopy(qemus), {}
    homes = {
        each.get("name"): (feature, each)
        for feature in target.iter("feature")
        for each in feature.iter("reg")
    }
    number = max((int(each.attrib["regnum"]) for _, each in homes.values()), default=0)
    known = {each.get("name") for each in target.iter("feature")}
    for wanted in arch.gdb.features:
        moved = [homes[each] for each in wanted.registers if each in homes]
        if wanted.name in known or bool(moved) != (wanted.value is None):
            continue
        feature = SubElement(target, "feature", name=wanted.name)
        if moved:  # Types are known only within their feature.
            feature.extend(deepcopy(each) for each in moved[0][0] if each.tag != "reg")
        for home, register in moved:
            home.remove(register)
            feature.append(register)
        for name in () if wanted.value is None else wanted.registers:
            number += 1
            SubElement(feature, "reg", name=name, bitsize=str(arch.bits), regnum=str(number))
            added[number] = (wanted.value or 0).to_bytes(arch.bits // 8, arch.byte_order)
    return tostring(target), added
