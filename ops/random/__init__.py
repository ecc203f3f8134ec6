"""Operators that draw numbers from a key."""
