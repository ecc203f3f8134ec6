"""Operators that make tensors of a shape, or move elements to another shape."""
