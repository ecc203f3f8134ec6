"""Tensor expressions: `te` and `topi`."""
