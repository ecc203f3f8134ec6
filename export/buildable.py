"""Which of Relax's operators stock TVM 0.27 builds, and computes as batonvm does. The tests hold this to TVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.dtypes import FLOATS, NUMBERS, SIGNED
from ..ir.expr import Apply
from ..ir.operator import Operator
from ..ir.types import PrimType, TensorType, Type
from ..ops.registry import RELAX_SIGNATURES, RELAY_OPERATORS

_ANY_DTYPE = """astype broadcast_to concat expand_dims flatten flip full full_like ones ones_like
    permute_dims repeat reshape shape_of shape_to_tensor size split squeeze stack take tensor_to_shape tile where
    zeros zeros_like nn.batch_flatten strided_slice"""
_ON_NUMBERS = """equal not_equal add argmax argmin greater greater_equal less less_equal matmul max maximum
    min minimum multiply nn.relu prod subtract sum tril triu divide floor_divide floor_mod mod
    bitwise_and bitwise_or bitwise_xor bitwise_not"""
_ON_FLOATS = """acos acosh asin asinh atan atanh ceil clip cos cosh erf exp floor isfinite isinf isnan log mean power
    round rsqrt sigmoid sin sinh sqrt square std tan tanh trunc variance nn.adaptive_avg_pool2d nn.avg_pool1d
    nn.avg_pool2d nn.avg_pool3d nn.batch_norm nn.conv1d nn.conv2d nn.conv2d_transpose nn.conv3d nn.gelu nn.gelu_tanh
    nn.leakyrelu nn.log_softmax nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.pad nn.silu
    nn.softmax linear"""
_ON_BOOLS = "logical_and logical_or logical_xor logical_not"
_DTYPES = {
    name: dtypes
    for names, dtypes in (
        (_ANY_DTYPE, (*NUMBERS, "bool")),
        (_ON_NUMBERS, NUMBERS),
        (_ON_FLOATS, FLOATS[1:]),
        (_ON_BOOLS, ("bool",)),
    )
    for name in names.split()
}
_DTYPES |= dict.fromkeys(("abs", "negative", "sign"), SIGNED + FLOATS) | dict.fromkeys(
    ("nn.layer_norm", "nn.rms_norm"), ("float32",)
)
# Here these take a number as a tensor or as a primitive value, and in TVM only as one of the two.
_NUMBERS_AS = {"full": TensorType, "full_like": TensorType, "tril": PrimType, "triu": PrimType, "clip": PrimType}
_PLAIN_LAYOUTS = (None, "", "NCW", "NCHW", "NCDHW", "NHWC", "OIW", "OIHW", "IOHW", "OIDHW", "HWIO")


def _has_plain_layouts(operator: Any) -> bool:
    layouts = [getattr(operator, name) for name in operator.defaults if name.endswith("layout")]
    return all(layout in _PLAIN_LAYOUTS for layout in layouts) and not getattr(operator, "out_layout", None)


_CONDITIONS: dict[str, Callable[[Any], bool]] = {
    "nn.layer_norm": lambda operator: operator.center and operator.scale,  # TVM ignores them
    "nn.conv2d_transpose": lambda operator: (
        operator.data_layout == "NCHW" and operator.groups == 1 and set(operator.dilation) == {1}
    ),
    "flip": lambda operator: operator.axis is not None,
    "nn.pad": lambda operator: operator.pad_mode == "constant",
}


def runs_in_tvms_runtime(operator: Operator) -> bool:
    """Such an operator needs no kernel, so the size of its result need not be known."""
    return operator.relax_name in ("shape_of", "tensor_to_shape") or (
        operator.relax_name == "unique" and not operator.attributes
    )


def attributes_beyond_relax(operator: Operator) -> set[str]:
    """Where both languages share an operator, those of its attributes that are set and that only Relay can write."""
    if RELAY_OPERATORS.get(operator.name) is not type(operator):
        return set()
    return set(operator.attributes) - {each.attribute for each in RELAX_SIGNATURES[operator.relax_name].parameters}


def is_buildable(apply: Apply, operands: Sequence[Type], result: Type) -> bool:
    operator = apply.operator
    tensors: list[Any] = [part for type in (*operands, result) for part in type.parts or [type]]
    dtype = next((type.dtype for type in tensors if hasattr(type, "dtype")), "int64")
    if dtype not in _DTYPES.get(operator.relax_name, ()) or any(
        0 in type.sizes for type in tensors if hasattr(type, "shape") and hasattr(type, "dtype")
    ):
        return False
    if (
        operator.relax_name == "split"
        and operands[0].symbols
        and isinstance(getattr(operator, "indices_or_sections", 0), tuple)
    ):
        return False  # TVM does not clip the positions to the axis
    if not all(isinstance(type, _NUMBERS_AS.get(operator.relax_name, object)) for type in operands[1:]):
        return False
    if attributes_beyond_relax(operator):
        return False
    return _has_plain_layouts(operator) and _CONDITIONS.get(operator.relax_name, bool)(operator)
