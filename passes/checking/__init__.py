"""The passes that put a reader's output in normal form, and refuse what is wrong in it."""
