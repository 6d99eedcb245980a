"""What a guest's console tells."""

import re

KEPT_BYTES = 1 << 18


def killed_for_memory(console: str) -> list[str]:
    """Give the names of the processes."""
    return list(
        dict.fromkeys(re.findall(r"Out of memory.*: Killed process \d+ \((.*?)\) ", console))
    )


def lacks_memory(console: str) -> bool:
    return bool(re.search("Out of memory|deadlocked on memory", console))


def panic_in(console: str) -> str | None:
    found = re.search(r"Kernel panic - not syncing: (.*)", console)
    return found[1].strip() if found else None
