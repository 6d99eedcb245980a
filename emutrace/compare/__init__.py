"""Compares recordings: their costs, their behaviour, and where they first diverge."""
