"""Runs that can change no file, reach no network, and see no other process."""
