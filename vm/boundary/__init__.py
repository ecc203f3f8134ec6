"""Carrying values between Python and an executor."""
