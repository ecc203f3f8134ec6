"""From operators to loop IR, and from loop IR to machine code."""
