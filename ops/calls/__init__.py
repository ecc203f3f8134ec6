"""Calls of operators as each language's Python functions take them."""
