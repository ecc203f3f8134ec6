"""Layers of networks: norms, attention and losses."""
