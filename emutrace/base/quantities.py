"""Numbers and ranges, as people type them. Each function raises ValueError with an example."""

import re


def count(text: str) -> int:
    """1500000, 1,500,000, 1_500_000, 1.5M, 1.5e6 or 0x40."""
    from decimal import Decimal  # Few runs need it.

    plain = re.sub(r"[,_](?=\d{3}(?!\d))", "", text.strip().lower())
    plain = str(int(plain, 16)) if re.fullmatch(r"0x[0-9a-f]{1,16}", plain) else plain
    if found := re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:e\d\d?)?) ?([kmg]?)", plain):
        number = Decimal(found[1]) * 1000 ** ["", "k", "m", "g"].index(found[2])
        if number == int(number) and number < 2**63:
            return int(number)
    raise ValueError(f"{text!r} is not a count such as 5000, 20k, 1.5M or 2G.")


def megabytes(text: str) -> int:
    found = _match(r"(\d{1,9}(?:\.\d+)?) ?(?:([mg])i?b?)?", text, "a size such as 512M or 2G")
    return int(float(found[1]) * (1024 if found[2] == "g" else 1))


def percentage(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%"))
    except ValueError:
        raise ValueError(f"{text!r} is not a percentage such as 1 or 0.5%.") from None


def address_range(text: str) -> range:
    """START-END, or START:SIZE."""
    number = r"(0x[0-9a-f]{1,16}|0|[1-9]\d{0,19})"
    found = _match(rf"{number}([-:+]){number}", text, "a range such as 0x4000-0x5000 or 0x4000:64")
    first, second = int(found[1], 0), int(found[3], 0)
    return range(first, second if found[2] == "-" else first + second)


def inclusive_range(text: str) -> range:
    found = _match(r"(\d{1,19})\s*(?:(?::|-|\.\.)\s*(\d{1,19}))?", text, "a range such as 1:500")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _match(pattern: str, text: str, wanted: str) -> re.Match[str]:
    if not (found := re.fullmatch(pattern, text.strip().lower())):
        raise ValueError(f"{text!r} is not {wanted}.")
    return found
