"""Gates on the exact cost of a program."""
