"""The machine code that converts values, as native functions that call CPython."""
