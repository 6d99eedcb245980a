"""Putting together the files of a VM's guest."""
