"""Operators that read, write or find elements by their indices."""
