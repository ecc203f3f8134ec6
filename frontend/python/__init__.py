"""Read Python functions, for the values that they are called with, into Relay."""
