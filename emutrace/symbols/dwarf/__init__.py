"""A DWARF 2 to 5 reader that looks at nothing but lines, functions and inlined calls.

It exists for speed: stepping over an entry without building an object is what makes large
units bearable in Python.
"""
