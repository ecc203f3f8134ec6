"""Operators on tensors that are given by their entries other than zero."""
