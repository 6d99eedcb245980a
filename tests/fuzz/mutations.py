"""Small changes to bytes, to JSON and to rows of records. `dice` is a random.Random."""

import copy
import json
import struct

NUMBERS = (0, 1, 2, 3, 255, 511, 512, 0xFFFF, 1 << 16, 1 << 24, 2**31 - 1, 2**31, 2**32 - 1)
LARGE_NUMBERS = (2**32, 2**63 - 1, 2**63, 2**64 - 1)
TEXTS = ("", "\0", "a\nb\x1b[2J", "\udc80", "é😀", "x" * 40_000, "arm", "s390x", "kernel", "/")
STRANGERS = (None, True, -1, 2**64, 10**30, 0.5, float("nan"), "7", [], {}, [[]], [None], {"a": 1})


def changed_bytes(data, dice):
    data, at = bytearray(data), dice.randrange(len(data) + 1)
    size, how = dice.choice((1, 2, 4, 8)), dice.randrange(10)
    at -= at % size
    old = int.from_bytes(data[at : at + size], "little")
    if how < 7:
        source = dice.randrange(len(data) + 1) // size * size
        values = (
            old ^ 1 << dice.randrange(8 * size),
            old + dice.randint(-8, 8),
            dice.choice(NUMBERS + LARGE_NUMBERS),
            int.from_bytes(data[source : source + size], "little"),
        )
        new = (dice.choice(values) % 256**size).to_bytes(size, "little")
        data[at : at + size] = new[: len(data) - at]
    elif how == 7:
        del data[at : at + size * dice.choice((1, 5, len(data)))]
    else:
        data[at:at] = data[at : at + size * dice.randint(1, 16)] or bytes(size)
    return bytes(data)


def changed_json(raw, dice):
    try:
        return json.dumps(_changed_value(json.loads(raw), dice)).encode()
    except ValueError:
        return changed_bytes(raw, dice)


def _changed_value(value, dice):
    if isinstance(value, list | dict) and value and dice.random() < 0.93:
        key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        how = dice.random()
        if how < 0.05:
            del value[key]
        elif how < 0.1 and isinstance(value, list):
            value.insert(dice.randint(0, len(value)), value[key])
        elif how < 0.1:
            value[dice.choice(("later", "-1", "99"))] = value[key]
        else:
            value[key] = _changed_value(value[key], dice)
        return value
    if isinstance(value, int) and dice.random() < 0.8:
        return dice.choice((value + dice.randint(-3, 3), dice.choice(NUMBERS + LARGE_NUMBERS)))
    if isinstance(value, str) and dice.random() < 0.8:
        return dice.choice(TEXTS)
    return copy.deepcopy(dice.choice(STRANGERS))


def changed_row(items, dice, change):
    """Drop, copy or move some items, or else `change` one."""
    if not items:
        return items
    items, at, how = list(items), dice.randrange(len(items)), dice.randrange(8)
    run = slice(at, at + dice.choice((1, 1, 1, 3, 20)))
    taken = items[run]
    if how < 2:
        del items[run]
    if how in (1, 2):
        to = dice.randint(0, len(items))
        items[to:to] = taken
    if how > 2:
        items[at] = change(items[at], dice)
    return items


def changed_events(data, dice):
    """Records stay whole. Most words are blocks, so records get more than their share."""
    items = split_events(data)
    records = [at for at, each in enumerate(items) if len(each) > 4]
    if records and dice.random() < 0.5:
        at = dice.choice(records)
        items[at : at + 3] = changed_row(items[at : at + 3], dice, _changed_event)
        return b"".join(items)
    return b"".join(changed_row(items, dice, _changed_event))


def split_events(data):
    items, at = [], 0
    while at + 4 <= len(data):
        (word,) = struct.unpack_from("<I", data, at)
        size = 4 + 4 * (word & 0x1FFF) * (word >> 31)
        items.append(data[at : at + size].ljust(size, b"\0"))
        at += size
    return items


def _changed_event(item, dice):
    (word,), payload = struct.unpack_from("<I", item), item[4:]
    if not word >> 31:
        word = abs(word + dice.randint(-20, 20)) % 2**31
    elif not payload or dice.random() < 0.3:
        word ^= 1 << dice.choice((13, 14, 15, 16, dice.randrange(13, 31)))
    else:
        payload = changed_bytes(payload, dice)
        words = len(payload) // 4 % 0x2000 if dice.random() < 0.2 else word & 0x1FFF
        word, payload = word & ~0x1FFF | words, payload.ljust(4 * words, b"\0")[: 4 * words]
    return struct.pack("<I", word) + payload
