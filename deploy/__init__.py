"""Libraries for C. One holds the machine code of `vm` and its run-time library, and needs no Python."""

LIBRARY_SUFFIXES = (".so", ".dylib", ".o")
