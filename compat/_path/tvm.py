"""Makes `import tvm` give batonvm.compat. Only `batonvm python` puts this folder on the path."""

import importlib

importlib.import_module("batonvm.compat._core.namespaces").serve_as(__name__)
