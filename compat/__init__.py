"""TVM's Python names over batonvm: `import batonvm.compat as tvm`.

The code is in the packages whose names start with `_`. It offers its names to TVM's tree of modules, which
`_core/namespaces.py` builds.
"""

from typing import TYPE_CHECKING, Any

from ._core import namespaces as _namespaces

_namespaces.load_implementation(__name__)
__version__ = "0.19.0"  # the last TVM that had both languages

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
