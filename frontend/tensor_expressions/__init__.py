"""Tensor expressions: tensors that are defined by formulas, and the kernels and calls that compute them."""
