"""Runs inside gdb: prints where each frame goes on, whenever the program makes a claim."""

import gdb

MADE_UP = (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME, gdb.SIGTRAMP_FRAME)

gdb.execute("handle all nostop noprint pass")
gdb.execute("set backtrace past-main on")
gdb.execute("break *access")
gdb.execute("continue")
while gdb.selected_inferior().pid:
    frame, addresses = gdb.newest_frame(), []
    while frame := frame.older():
        if frame.type() not in MADE_UP:
            addresses.append(frame.pc())
    print("backtrace", *addresses)
    gdb.execute("continue", to_string=True)
