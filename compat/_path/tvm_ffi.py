"""TVM 0.27 keeps some of its names in a second package. Its own functions would not know the objects of this `tvm`."""

import importlib

importlib.import_module("batonvm.compat._core.namespaces").serve_as(__name__, "ffi")
