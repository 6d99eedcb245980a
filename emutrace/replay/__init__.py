"""Executing a bundle again, and serving it to gdb."""
