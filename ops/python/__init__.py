"""What compiled Python needs beyond Relay's operators. A message may start with the name of Python's exception."""
