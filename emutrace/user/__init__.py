"""Runs a program under user-mode QEMU, on the host's kernel."""
