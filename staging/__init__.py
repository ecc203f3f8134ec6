"""`batonvm.jit`: compile a Python function for the arguments that it meets, and call it as Python would."""
