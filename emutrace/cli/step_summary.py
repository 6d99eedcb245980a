"""The file of --markdown, which is often a CI step's summary."""

import os
import re
from pathlib import Path

from emutrace.base.output import Output, is_at

OWN_REPORT = re.compile(rb"\*\*[\w ]+:\*\* [\d,]+ instructions|### emutrace hunt: ")


def open_markdown(path: Path) -> Output:
    """Add to what others have written. Only a report of ours in a file of its own is replaced."""
    if not path.is_file():
        return Output(path)
    with path.open("rb") as file:
        is_ours = OWN_REPORT.match(start := file.read(256))
    if is_ours and not is_at(path.stat(), Path(os.environ.get("GITHUB_STEP_SUMMARY", ""))):
        return Output(path)
    output = Output(path, appends=True)
    output.write(b"\n\n" * bool(start))
    return output
