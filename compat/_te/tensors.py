"""`te.Tensor`, what makes one, and `topi`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NoReturn

from ...base.signatures import signature_of
from ...frontend.relax.kernel_operations import OperandError
from ...frontend.tensor_expressions import tensors
from ...frontend.tensor_expressions.scalars import Count, typed
from ...frontend.tensor_expressions.topi import TOPI
from ...frontend.tensor_expressions.topi_layers import IMAGE, NN
from ...ir.scalar import Local, Scalar
from .._core.namespaces import offer, offered
from .._core.numbers import PrimExpr, ScalarOperators, at_users_line, number, operand_of, scalar_view
from .._core.objects import Array, Entered, Object, refused
from .._core.values import DataType
from .scalars import TE, IterVar, listed

_CLASSES = "te te.tensor"


def ours(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [ours(item) for item in value]
    return value._node if isinstance(value, Tensor) else operand_of(value)


def theirs(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return Array(map(theirs, value))
    return Tensor._of(value) if isinstance(value, tensors.Tensor) else scalar_view(value)


class _ElementType(DataType):
    dtype = property(str)  # since 0.27 a tensor's dtype is a type, which has this


def _broadcasting(name: str, on_scalars: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, Tensor) and not self.ndim and _mentions_an_axis(other):
            return getattr(self(), on_scalars)(other)
        return _topi_function(name, TOPI[name])(*((other, self) if swapped else (self, other)))

    return method


def _mentions_an_axis(value: Any) -> bool:
    nodes = tensors.within(value._scalar()) if isinstance(value, ScalarOperators) else []
    return any(isinstance(node, Count) and isinstance(node.value, Local) for node in nodes)


@offered(_CLASSES)
class Tensor(Object):
    """One of rank 0 serves as its element."""

    __array_ufunc__ = None

    def __call__(self, *indices: Any) -> PrimExpr:
        with at_users_line():
            return scalar_view(tensors.element(self._node, [operand_of(each) for each in indices]))

    def __getitem__(self, indices: Any) -> Any:
        return TensorSlice(self, ())[indices]

    def __iter__(self) -> NoReturn:
        raise TypeError("a tensor cannot be iterated over or unpacked")

    def _scalar(self) -> Scalar:
        return self()._scalar()

    def astype(self, dtype: Any, span: Any = None) -> Tensor:
        return _topi_function("cast", TOPI["cast"])(self, dtype)

    def __neg__(self) -> Tensor:
        return _topi_function("negative", TOPI["negative"])(self)

    @property
    def shape(self) -> Array:
        dtype = self._node.stage.index_dtype
        return Array(number(x, dtype) if isinstance(x, int) else scalar_view(Count(x, dtype)) for x in self._node.shape)

    dtype = property(lambda self: _ElementType(self._node.dtype))
    ndim = property(lambda self: len(self._node.shape))
    name = property(lambda self: self._node.name)
    value_index = property(lambda self: self._node.position)
    op = property(lambda self: _OPERATIONS[type(self._node.stage)]._of(self._node.stage))
    axis = property(lambda self: self.op.axis)

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, op.name={self.op.name})"


_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_ARITHMETIC |= {"mod": "floor_mod", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_ARITHMETIC |= {"lshift": "left_shift", "rshift": "right_shift"}
for _method, _name in (
    _ARITHMETIC | {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
).items():
    setattr(Tensor, f"__{_method}__", _broadcasting(_name, f"__{_method}__"))
    if _method in _ARITHMETIC:
        setattr(Tensor, f"__r{_method}__", _broadcasting(_name, f"__r{_method}__", swapped=True))


@offered(_CLASSES)
class TensorSlice(ScalarOperators):
    """`A[i]`, on the way to `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: Sequence[Any]) -> None:
        self.tensor, self.indices = tensor, tuple(indices)

    def __getitem__(self, indices: Any) -> Any:
        whole = (*self.indices, *listed(indices))
        return TensorSlice(self.tensor, whole) if len(whole) < self.tensor.ndim else self.tensor(*whole)

    def _scalar(self) -> Scalar:
        return self.tensor(*self.indices)._scalar()

    __iter__ = Tensor.__iter__


offer("tir tir.expr tirx tirx.expr", ProducerLoad=lambda producer, indices, span=None: producer(*indices))


@offered(_CLASSES)
class Operation(Object):
    name = property(lambda self: self._node.name)
    tag = property(lambda self: vars(self._node).get("tag", ""))
    attrs = property(lambda self: vars(self._node).get("attrs") or {})
    num_outputs = property(lambda self: len(self._node.outputs))
    input_tensors = property(lambda self: theirs(self._node.inputs))

    def output(self, index: int) -> Tensor:
        return theirs(self._node.outputs[index])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


@offered(_CLASSES)
class PlaceholderOp(Operation):
    pass


@offered(_CLASSES)
class ScanOp(Operation):
    pass


@offered(_CLASSES)
class ComputeOp(Operation):
    axis = property(lambda self: Array(map(IterVar._of, self._node.axes)))
    reduce_axis = property(lambda self: Array(map(IterVar._of, getattr(self._node.reduction, "axes", ()))))
    body = property(lambda self: theirs(self._node.bodies))


_OPERATIONS = {tensors.Placeholder: PlaceholderOp, tensors.Scan: ScanOp, tensors.Compute: ComputeOp}
_OPERATIONS[tensors.Applied] = Operation  # type: ignore[index]


@offered("te te.tag", "tag_scope", "TagScope")
class TagScope:
    """A context, or a decorator, that tags what is made within it. A tag changes nothing."""

    _entered: Entered[str] = Entered()

    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __enter__(self) -> None:
        self._entered.stack.append(self.tag)

    def __exit__(self, *failure: Any) -> None:
        self._entered.stack.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def tagged(*args: Any, **named: Any) -> Any:
            with self:
                return function(*args, **named)

        return tagged


def _outputs(stage: tensors.Stage, tag: str, attrs: Any) -> Any:
    vars(stage).update(tag=tag or TagScope._entered.innermost or "", attrs=attrs)
    return theirs(stage.outputs[0]) if len(stage.outputs) == 1 else tuple(theirs(stage.outputs))


@offered(TE)
def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    with at_users_line():
        return _outputs(tensors.Placeholder(ours(shape), operand_of(dtype or "float32"), name), "", None)


def _index_names(formula: Callable[..., Any], rank: int, given: Sequence[str] | None) -> list[str]:
    params = signature_of(formula).parameters.values()
    names = [each.name for each in params if each.kind < each.VAR_POSITIONAL and each.default is each.empty]
    takes_more = any(each.kind == each.VAR_POSITIONAL for each in params)
    return [*names, *(given or [f"i{at}" for at in range(rank - len(names))])] if takes_more else names


@offered(TE)
def compute(
    shape: Any, fcompute: Any, name: str = "compute", tag: str = "", attrs: Any = None, varargs_names: Any = None
) -> Any:
    with at_users_line():
        shape = listed(ours(shape))
        axes = tensors.axes_over(shape, _index_names(fcompute, len(shape), varargs_names))
    bodies = listed(fcompute(*[scalar_view(axis.index) for axis in axes]))
    with at_users_line():
        return _outputs(tensors.Compute(name, shape, axes, [operand_of(each) for each in bodies]), tag, attrs)


def only_tensors(values: Any, role: str) -> list[tensors.Tensor]:
    if not all(isinstance(each, Tensor) for each in listed(values)):
        raise refused(f"{role} must be a `te.Tensor`, or a list of them")
    return ours(listed(values))


@offered(TE)
def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    parts = [only_tensors(each, "each part of a scan") for each in (init, update, state_placeholder)]
    with at_users_line():
        return _outputs(tensors.Scan(name, *parts), tag, attrs)


def _topi_function(path: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **named: Any) -> Any:
        with at_users_line(f"topi.{path}"):
            given, keywords = ours(args), {key: ours(value) for key, value in named.items()}
            try:
                return theirs(function(*given, **keywords))
            except (TypeError, ValueError, AttributeError, IndexError) as fault:
                raise OperandError(f"its arguments do not fit: {fault}") from None

    call.__name__ = call.__qualname__ = path.rpartition(".")[2]
    return call


# TVM's modules of operators. Each offers all of its package, since nothing is gained by refusing a path.
_FAMILIES = {
    "": (TOPI, "broadcast math reduction tensor transform"),
    "nn.": (NN, "elemwise pooling"),
    "image.": (IMAGE, "resize"),
}
for _prefix, (_table, _modules) in _FAMILIES.items():
    _places = [f"topi.{_prefix}{module}".rstrip(".") for module in ["", *_modules.split()]]
    offer(" ".join(_places), **{name: _topi_function(_prefix + name, each) for name, each in _table.items()})


@offered("topi.utils topi.util")
def get_const_int(expr: Any) -> int:
    if not isinstance(value := getattr(typed(operand_of(expr)), "value", expr), int):
        raise ValueError(f"`{expr}` is not a constant integer")
    return int(value)
