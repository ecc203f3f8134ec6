"""Relay's operators on quantised tensors: integers that stand for reals by a scale and a zero point."""
