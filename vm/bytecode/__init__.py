"""The instructions, and generating them from a lowered module."""
