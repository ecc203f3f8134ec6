"""Data types: decision trees, the coverage of a match, the prelude, and the host value `ADT`."""
