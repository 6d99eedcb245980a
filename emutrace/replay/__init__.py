"""Executing a recording or a bundle again, and serving it to gdb. Start at replayer.py."""
