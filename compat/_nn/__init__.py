"""`relax.frontend.nn`: models as Python classes."""
