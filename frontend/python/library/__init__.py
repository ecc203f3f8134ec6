"""What Python and NumPy offer, written in the Python that the reader takes. None of it runs as Python."""
