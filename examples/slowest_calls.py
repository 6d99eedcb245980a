"""Usage: slowest_calls.py RECORDING FUNCTION. Shows the spread that a profile's total hides."""

import sys

import numpy as np

import emutrace

path, function = sys.argv[1:]
calls = np.concatenate(list(emutrace.open(path).calls(function)))
lengths = calls["instructions"]
print(f"{len(calls)} calls, median {np.median(lengths):.0f} instructions; the slowest:")
for call in calls[np.argsort(lengths)[::-1][:3]]:
    print(f"  emutrace export {path} --from {call['start']} --to {call['end']}")
