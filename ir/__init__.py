"""The immutable IR: types, expressions, modules, and the loop IR that kernels are written in."""
