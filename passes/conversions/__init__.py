"""Passes that give a model another layout, precision or representation."""
