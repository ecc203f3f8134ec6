"""Relay: its text format, and the files that TVM saves."""
