"""Tensor operators, each declared once. `registry.py` finds every module here, so a new family is a new file."""
