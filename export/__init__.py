"""Carry a module over to TVMScript that stock TVM 0.27 builds and runs."""
