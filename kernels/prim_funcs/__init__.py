"""The kernels that users write: what can be proved of them, the checks that remain, and their interpreter."""
