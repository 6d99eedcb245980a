"""Joins recording to replay while the guest runs."""
