"""Tensor operators, each declared once. Every module here is loaded, so a new family is a new file."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)
