"""`relay.qnn`. The functions of most operators come from `operators.py`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ...api import create_executor
from ...ops.application import evaluate
from ...ops.attributes import instantiate
from ...ops.quantised.conversions import Dequantize, Quantize, Requantising
from ...ops.quantised.simulated import DTYPE_CODES
from ...ops.quantised.tables import hard_swish
from ...passes.conversions.decomposing import with_requantising
from ...passes.pipeline import decompose
from .._core.modules import IRModule, Op, as_module
from .._core.namespaces import OFFERED, offer, offered
from .._core.objects import Entered, blamed, refused
from .._core.operator_attributes import heeded, registering
from .._core.passes import Pass, PassInfo, core_pass
from . import operators as _operators  # noqa: F401 (it offers them)
from .expressions import Call, Constant, const
from .legalising import legalised

_QNN = "relay.qnn relay.qnn.op relay.qnn.op.qnn"
_CODES = {"disable": 0, **DTYPE_CODES}
_legalisers, _canonicalisers = heeded("FTVMQnnLegalize"), heeded("FTVMQnnCanonicalize")

offer(_QNN, **OFFERED["relay.qnn"])
offer(
    "relay.qnn.op relay.qnn.op.op",
    register_qnn_legalize=registering("FTVMQnnLegalize"),
    register_qnn_canonicalize=registering("FTVMQnnCanonicalize"),
)
offer("relay.qnn.op.legalizations", hardswish_func=hard_swish)
offer(
    "topi.nn.qnn",
    SQNN_DTYPE_TO_CODE=_CODES,
    SQNN_CODE_TO_DTYPE={code: name for name, code in _CODES.items()},
    **{f"SQNN_{name.upper()}": code for name, code in _CODES.items()},
)


def _simulated(name: str, data: Any, dtype: Any, scale: Any, zero: Any, axis: int) -> Call:
    if isinstance(dtype, str) and dtype not in _CODES:
        raise refused(f"the dtype must be one of {', '.join(_CODES)}, not {dtype!r}")
    code = const(_CODES[dtype], "int32") if isinstance(dtype, str) else dtype
    vectors = [Call(Op.get("reshape"), [each], {"newshape": [-1]}) for each in (scale, zero)]
    return Call(Op.get(name), [data, code, *vectors], {"axis": axis})


@offered(_QNN)
def simulated_quantize(
    data: Any, output_scale: Any, output_zero_point: Any, axis: int = -1, out_dtype: Any = "int8"
) -> Call:
    return _simulated("qnn.simulated_quantize", data, out_dtype, output_scale, output_zero_point, axis)


@offered(_QNN)
def simulated_dequantize(
    data: Any, input_scale: Any, input_zero_point: Any, axis: int = -1, in_dtype: Any = "int8"
) -> Call:
    return _simulated("qnn.simulated_dequantize", data, in_dtype, input_scale, input_zero_point, axis)


@offered(_QNN, "RequantizeConfig", "requantize_config")
@dataclass(frozen=True, kw_only=True)
class RequantizeConfig:
    """For the operators that leave these open, in what is built or canonicalised within its `with`."""

    entered: ClassVar[Entered[RequantizeConfig]] = Entered()
    rounding: str = "UPWARD"
    compute_dtype: str = "int64"

    def __post_init__(self) -> None:
        with blamed("requantize_config"):
            instantiate(Requantising, asdict(self))

    def __enter__(self) -> Self:
        self.entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.entered.stack.pop()


offer(_QNN, current_requantize_config=lambda: RequantizeConfig.entered.innermost or RequantizeConfig())


def as_configured(module: IRModule) -> IRModule:
    """As it is to be built now."""
    if (config := RequantizeConfig.entered.innermost) is None:
        return module
    return IRModule._of(with_requantising(module._ir, **asdict(config)))


@offered("relay.qnn.transform")
def Legalize() -> Pass:
    """TVM's own rules suit the operands to a target. Here the compiler does that, so only a script's rules run."""
    return Pass(lambda module, _: legalised(module, _legalisers()), PassInfo(1, "QnnLegalize"))


@offered("relay.qnn.transform")
def CanonicalizeOps() -> Pass:
    def transform(module: IRModule, context: Any) -> IRModule:
        return core_pass("", decompose)._transform(as_configured(legalised(module, _canonicalisers())), context)

    return Pass(transform, PassInfo(1, "QnnCanonicalize"))


@offered("relay.qnn.op.canonicalizations")
def run_const_expr(expr: Any) -> np.ndarray:
    return np.asarray(create_executor(as_configured(as_module(expr)), "debug")["main"]())


def _numbers(value: Any) -> np.ndarray:
    if not isinstance(value, Constant):
        raise refused(f"a table needs constant scales and zero points, not a {type(value).__name__}")
    return value.data.numpy()


@offered("relay.qnn.op.canonicalizations")
def create_integer_lookup_table(
    floating_point_func: Callable[[np.ndarray], np.ndarray],
    input_scale: Any,
    input_zero_point: Any,
    output_scale: Any,
    output_zero_point: Any,
    in_axis: int = -1,
    out_axis: int = -1,
    in_dtype: str = "uint8",
    out_dtype: str = "uint8",
) -> np.ndarray:
    """Its index is a level's bits."""
    if (width := np.iinfo(in_dtype).bits) > 16:
        raise refused(f"a table for every {in_dtype} is too large")
    levels = np.arange(1 << width, dtype=f"uint{width}").view(in_dtype)
    with blamed("create_integer_lookup_table"):
        floats = evaluate(Dequantize(axis=in_axis), [levels, _numbers(input_scale), _numbers(input_zero_point)])
        operands = np.asarray(floating_point_func(floats), "float32"), *map(_numbers, (output_scale, output_zero_point))
        return evaluate(instantiate(Quantize, {"axis": out_axis, "out_dtype": out_dtype}), operands)


@offered("relay.qnn.op.canonicalizations")
def create_integer_lookup_op(
    input_arg: Any,
    floating_point_func: Callable[[np.ndarray], np.ndarray],
    in_scale: Any,
    in_zero_point: Any,
    out_scale: Any,
    out_zero_point: Any,
    in_axis: int = -1,
    out_axis: int = -1,
    in_dtype: str = "uint8",
    out_dtype: str = "uint8",
) -> Call:
    tabulated = partial(create_integer_lookup_table, floating_point_func, in_scale, in_zero_point)
    table = tabulated(out_scale, out_zero_point, in_axis, out_axis, in_dtype, out_dtype)
    index = Call(Op.get("reinterpret"), [input_arg], {"dtype": f"uint{np.iinfo(in_dtype).bits}"})
    return Call(Op.get("take"), [const(table), index], {"axis": 0, "mode": "fast"})
