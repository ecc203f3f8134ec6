"""Converters: they run while a program is read, and write the code for a call of Python or NumPy."""
