"""Passes that no executor needs, and that a user, a reader or a tool asks for."""
