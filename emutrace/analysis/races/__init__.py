"""Data races, locks and their cycles, from a program's accesses in their true order."""
