"""Executing a program's recording again. Start at execution.py."""
