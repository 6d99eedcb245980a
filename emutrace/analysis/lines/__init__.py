"""Counts for each instruction and source line."""
