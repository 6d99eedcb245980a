"""Answers drawn from a replay."""
