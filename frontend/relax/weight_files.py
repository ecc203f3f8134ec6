"""The weights of a script, where they are in a `.params` file beside it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...base.errors import CompileError
from ..files import read_tensors
from .python_syntax import literal_text
from .script import Script

WEIGHTS = "WEIGHTS"  # the script's name for them
_LOADER = "tvm.runtime.load_param_dict_from_file"


def loading_line(file_name: str) -> str:
    return f"{WEIGHTS} = {_LOADER}(str(Path(__file__).with_name({literal_text(file_name)})))"


def stored_weights(value: ast.expr, script: Script) -> Mapping[str, np.ndarray] | None:
    """If this is the value of a `loading_line`."""
    match value:
        case ast.Call(callee, [ast.Call(_, [ast.Call(ast.Attribute(_, "with_name"), [ast.Constant(str(name))])])]):
            if script.dotted(callee) != _LOADER:
                return None
            if Path(name).name != name or "\0" in name:
                raise script.error(value, "the weights must be in a file beside the script")
            try:
                return read_tensors(Path(script.source.name).parent / name)
            except CompileError as error:
                raise script.error(value, error.message, "keep this file beside the script") from None
    return None
