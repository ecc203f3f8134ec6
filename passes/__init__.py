"""Passes from module to module, one to a file, and the pipeline that orders them."""
