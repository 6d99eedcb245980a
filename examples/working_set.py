"""Usage: working_set.py PROGRAM [ARGS]. Counts the pages that it touches, while it runs."""

import sys

import numpy as np

import emutrace

pages: set[int] = set()


def count(batch: emutrace.Batch) -> None:
    known = len(pages)
    pages.update(np.unique(batch.accesses["address"] >> 12).tolist())
    if len(pages) > known:
        print(f"{len(pages)} pages after {batch.time} instructions")


emutrace.run(sys.argv[1:], mem=True, last=1, export=False, on_batch=count)
