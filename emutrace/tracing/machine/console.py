"""What a guest's console tells."""

import re

KEPT_BYTES = 1 << 18


def panic_in(console: str) -> str | None:
    found = re.search(r"Kernel panic - not syncing: (.*)", console)
    return found[1].strip() if found else None
