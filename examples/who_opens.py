"""Usage: who_opens.py PROGRAM [ARGS]. Lists the files that it opens, each with its callers."""

import sys

import emutrace

recording = emutrace.run(sys.argv[1:], export=False)
for call in recording.syscalls("open,openat", stacks=True):
    callers = " < ".join(frame.function for frame in reversed(call.frames or ()))
    print(f"{call.args['path']} ({call.error or 'ok'}): {callers}")
