"""From bytecode to machine code."""
