"""Loads traces in the real trace processor."""

from contextlib import contextmanager
from pathlib import Path

from tests.support.perfetto.processor import trace_processor

IMPORT_ERRORS = """select name, value from stats where value > 0 and (severity != 'info'
    or name glob '*error*' or name glob '*skipped*' or name glob '*missing*'
    or name glob 'flow_*')"""


@contextmanager
def loaded(path):
    """Yield a query function, having checked that the trace loaded whole."""
    with Path(path).open("rb") as trace, trace_processor() as processor:
        processor.load(trace)
        assert processor.query(IMPORT_ERRORS) == []
        assert processor.query("select id from slice where dur < 0 or name is null") == []
        yield processor.query
