"""Greenlets at three depths, which take turns with the first."""

import os

import greenlet


def dive(left, depth):
    if left:
        return sorted([left - 1], key=lambda each: dive(each, depth))
    while True:
        os.access(f"depth: {depth}", 0)
        first.switch()


first = greenlet.getcurrent()
others = [greenlet.greenlet(lambda depth=number % 3: dive(depth, depth)) for number in range(6)]
for other in others * 4:
    other.switch()
    os.access("depth: first", 0)
