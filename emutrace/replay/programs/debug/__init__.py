"""A program's recording as gdb's target. Start at target.py."""
