"""Relay's Python functions. Most follow from an operator's signature; those that do more are written out here."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from ...base.errors import Span
from ...ir.expr import Apply, Expr, Projection, Tuple
from ...ir.loop_builder import OperatorError
from ...ir.operator import REQUIRED
from ..attributes import Ints
from ..literals import repeated
from ..registry import RELAY_SIGNATURES
from ..signatures import Signature
from .arguments import attribute_value, shown
from .relay_calls import Caller, as_python, expression

_F = TypeVar("_F", bound=Callable[..., Any])


class Results(NamedTuple):
    """A tuple whose length is known before types are, so that Python can unpack it: TVM's `TupleWrapper`."""

    value: Expr
    length: int


class RelayFunction(NamedTuple):
    signature: inspect.Signature
    build: Callable[..., Expr | Results]  # takes a `Caller` and then the arguments

    def __call__(self, args: Sequence[Any], named: Mapping[str, Any], span: Span | None = None) -> Expr | Results:
        return self.build(Caller(span), *args, **named)


_WRITTEN_OUT: dict[str, RelayFunction] = {}
_RENAMED = {"contrib_reverse_reshape": "reverse_reshape", "nn.dropout": "nn.dropout_raw"}
_RENAMED |= {f"nn.contrib_{kind}_NCHWc": f"nn.contrib_{kind}_nchwc" for kind in ("conv2d", "depthwise_conv2d")}
_LENGTHS: dict[str, Callable[[Any, Any], int | None]] = {  # of the result, given the operator and the first operand
    "nn.batch_norm": lambda operator, _: 3,
    "dft": lambda operator, _: 2,
    "sparse_reshape": lambda operator, _: 2,
    "topk": lambda operator, _: 2 if operator.ret_type == "both" else None,
    "unique": lambda operator, _: 5 if operator.return_counts else 4,
    "meshgrid": lambda operator, vectors: len(vectors.fields) if isinstance(vectors, Tuple) else None,
    "split": lambda operator, _: (
        max(cuts, 0) if isinstance(cuts := operator.indices_or_sections, int) else len(cuts) + 1
    ),
}


@cache
def relay_functions() -> dict[str, RelayFunction]:
    """By the path after `relay.`. It is no constant, since operators are still being declared when this file loads."""
    derived = {_RENAMED.get(name, name): _derived(signature) for name, signature in RELAY_SIGNATURES.items()}
    return derived | _WRITTEN_OUT


def _derived(signature: Signature) -> RelayFunction:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [
        inspect.Parameter(name, kind, default=empty if default is REQUIRED else default)
        for name, default, *_ in signature.parameters
    ]
    return RelayFunction(inspect.Signature(parameters), partial(_single_call, signature.name))


def _single_call(name: str, call: Caller, /, *args: Any, **named: Any) -> Expr | Results:
    apply = call(name, *args, **named)
    length = _LENGTHS[name](apply.operator, apply.args[0]) if name in _LENGTHS else None
    return apply if length is None else Results(apply, length)


def written_out(path: str) -> Callable[[_F], _F]:
    """Declare `relay.<path>`, here or beside its operator. The function takes a `Caller` first."""

    def register(function: _F) -> _F:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        signature = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])

        def build(call: Caller, /, *args: Any, **named: Any) -> Any:
            try:
                signature.bind(*args, **named)
            except TypeError as fault:
                raise OperatorError(f"{fault}; it is {path}{signature}") from None
            return function(call, *args, **named)

        _WRITTEN_OUT[path] = RelayFunction(signature, build)
        return function

    return register


@written_out("variance")
def _variance(
    call: Caller,
    data: Any,
    axis: Any = None,
    keepdims: Any = False,
    exclude: Any = False,
    unbiased: Any = False,
    with_mean: Any = None,
) -> Apply:
    mean = call("mean", data, axis, True, exclude) if with_mean is None else expression(with_mean, "with_mean")
    operands = [expression(data, "data"), mean]
    return call.apply("variance", operands, axis=axis, keepdims=keepdims, exclude=exclude, unbiased=unbiased)


@written_out("std")
def _std(
    call: Caller, data: Any, axis: Any = None, keepdims: Any = False, exclude: Any = False, unbiased: Any = False
) -> Expr:
    return call("sqrt", _variance(call, data, axis, keepdims, exclude, unbiased))


def _moments(call: Caller, data: Any, axis: Any, keepdims: Any, exclude: Any, unbiased: Any) -> tuple[Expr, Expr]:
    variance = _variance(call, data, axis, keepdims, exclude, unbiased)
    if keepdims:
        return variance.args[1], variance
    # Which axes `exclude` leaves to squeeze depends on the rank, which is not known yet.
    return call("mean", data, axis, False, True) if exclude else call("squeeze", variance.args[1], axis), variance


@written_out("mean_variance")
def _mean_variance(
    call: Caller, data: Any, axis: Any = None, keepdims: Any = False, exclude: Any = False, unbiased: Any = False
) -> Results:
    return Results(call.tuple(_moments(call, data, axis, keepdims, exclude, unbiased)), 2)


@written_out("mean_std")
def _mean_std(call: Caller, data: Any, axis: Any = None, keepdims: Any = False, exclude: Any = False) -> Results:
    mean, variance = _moments(call, data, axis, keepdims, exclude, False)
    return Results(call.tuple([mean, call("sqrt", variance)]), 2)


@written_out("logsumexp")
def _logsumexp(call: Caller, data: Any, axis: Any = None, keepdims: Any = False) -> Expr:
    largest = call("max", data, axis, True)
    total = call("sum", call("exp", call("subtract", data, largest)), axis, True)
    kept = call("add", call("log", total), largest)
    return kept if keepdims else call("squeeze", kept, axis)


@written_out("arange")
def _arange(call: Caller, start: Any, stop: Any = None, step: Any = None, dtype: Any = "float32") -> Expr:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = {"start": start, "stop": stop, "step": 1 if step is None else step}
    return call.apply("arange", [call.constant(value, name, dtype) for name, value in bounds.items()], dtype=dtype)


@written_out("collapse_sum_to")
def _collapse_sum_to(call: Caller, data: Any, shape: Any) -> Expr:
    known = None if isinstance(as_python(shape), Expr) else shape
    return call.apply(
        "collapse_sum_to", [expression(data, "data"), call.constant(shape, "shape", "int32")], shape=known
    )


@written_out("matrix_set_diag")
def _matrix_set_diag(call: Caller, data: Any, diagonal: Any, k: Any = 0, align: Any = "RIGHT_LEFT") -> Expr:
    if len(band := attribute_value(repeated(k, 2), "k", Ints)) != 2:
        raise OperatorError(f"`k` must be one diagonal, or the lowest and the highest, not {shown(k)}")
    if align not in ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"):
        raise OperatorError(f'`align` must name a side above and one below, such as "RIGHT_LEFT", not {shown(align)}')
    return call.apply(
        "matrix_set_diag",
        [expression(data, "data"), expression(diagonal, "diagonal")],
        k1=band[0],
        k2=band[1],
        super_diag_right_align=align.startswith("RIGHT"),
        sub_diag_right_align=align.endswith("RIGHT"),
    )


@written_out("sparse_to_dense")
def _sparse_to_dense(
    call: Caller, sparse_indices: Any, output_shape: Any, sparse_values: Any, default_value: Any = 0
) -> Expr:
    if not isinstance(default_value, Expr):
        default_value = call("cast_like", call.constant(default_value, "default_value"), sparse_values)
    if isinstance(as_python(output_shape), Expr):
        operands = [expression(sparse_indices, "sparse_indices"), expression(sparse_values, "sparse_values")]
        return call.apply("dyn.sparse_to_dense", [*operands, default_value, output_shape])
    return call("sparse_to_dense", sparse_indices, output_shape, sparse_values, default_value)


@written_out("segment_sum")
def _segment_sum(call: Caller, data: Any, segment_ids: Any, num_segments: Any = None) -> Expr:
    if num_segments is None:
        count = call("add", call("cast", call("max", segment_ids), "int64"), call.constant(1, "1", "int64"))
    else:
        count = call("cast", call.constant(num_segments, "num_segments"), "int64")
    row_shape = call("strided_slice", call("shape_of", data, "int64"), [1], [-1], slice_mode="size")
    shape = call("concatenate", [call("reshape", count, [1]), row_shape], 0)
    zeros = call("cast_like", call("zeros", shape, "int8"), data)
    rows = call("slice_like", data, segment_ids, [0])  # those without an id are left out
    return call("scatter_nd", zeros, call("expand_dims", segment_ids, 0), rows, "add")


@written_out("stft")
def _stft(
    call: Caller,
    data: Any,
    n_fft: Any,
    hop_length: Any = None,
    win_length: Any = None,
    window: Any = None,
    normalized: Any = False,
    onesided: Any = True,
) -> Expr:
    n_fft = attribute_value(as_python(n_fft), "n_fft", int)
    window = call("ones", [n_fft], "int32") if window is None else expression(window, "window")
    return call.apply(
        "stft",
        [expression(data, "data"), window],
        n_fft=n_fft,
        hop_length=n_fft // 4 if hop_length is None else hop_length,
        win_length=n_fft if win_length is None else win_length,
        normalized=normalized,
        onesided=onesided,
    )


@written_out("nn.dropout")
def _dropout(call: Caller, data: Any, rate: Any = 0.5) -> Expr:
    return Projection(call("nn.dropout", data, rate), 0, span=call.span)


@written_out("nn.matmul")
def _matmul(
    call: Caller,
    tensor_a: Any,
    tensor_b: Any,
    units: Any = None,
    out_dtype: Any = "",
    transpose_a: Any = False,
    transpose_b: Any = False,
) -> Expr:
    if transpose_b and not transpose_a:
        return call("nn.dense", tensor_a, tensor_b, units, out_dtype)
    return call("nn.matmul", tensor_a, tensor_b, units, out_dtype, transpose_a, transpose_b)


def _declare_global_pool(kind: str, rank: int, standard_layout: str) -> None:
    """Only rank 2 has an operator of its own."""

    @written_out(f"nn.global_{kind}_pool{rank}d")
    def _pool(call: Caller, data: Any, layout: Any = standard_layout, out_layout: Any = "") -> Expr:
        return call(f"nn.adaptive_{kind}_pool{rank}d", data, [1] * rank, layout, out_layout)


for _kind in ("max", "avg"):
    _declare_global_pool(_kind, 1, "NCW")
    _declare_global_pool(_kind, 3, "NCDHW")
