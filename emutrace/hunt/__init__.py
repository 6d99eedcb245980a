"""Seeks a seed under which a program fails, and keeps that failure for `emutrace replay`."""
