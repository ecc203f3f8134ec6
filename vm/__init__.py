"""The machine: bytecode, the heap, the three executors, and their comparison."""
