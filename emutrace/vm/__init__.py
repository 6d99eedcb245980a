"""Traces a whole machine: `emutrace vm` and `emutrace qemu`."""
