"""Reverse-mode differentiation, from a module of Relay to a module of Relay."""
