"""How the type of one value follows from those of its operands, in each language."""
