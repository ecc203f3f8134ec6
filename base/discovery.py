"""Find the modules of a package, for the tables that they fill when they are imported.

Everything else that is loaded late is a plain `import` inside the function that needs it.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Iterator


def modules_in(package: str) -> Iterator[str]:
    """Their full names, those in its subpackages too."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        yield from modules_in(module.name) if module.ispkg else [module.name]


def import_all(package: str) -> None:
    for name in modules_in(package):
        importlib.import_module(name)
