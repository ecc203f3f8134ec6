"""Passes from module to module, and the pipeline that orders them."""
