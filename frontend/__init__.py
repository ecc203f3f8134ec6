"""Readers and printers, one folder for each language."""
