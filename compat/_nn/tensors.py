"""The values that a model's methods compute with. An operator on them adds a binding to the function being built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import CompileError
from ...frontend.relax import vocabulary
from ...ir import expr
from ...ir.script_text import script_type
from ...ir.symbolic import Size, Symbol, Symbolic
from ...ir.types import ANY, TensorType, TupleType
from ...vm.boundary.foreign_tensors import is_of_pytorch
from .._core.namespaces import namespace, offered
from .._core.numbers import viewed
from .._core.objects import Entered, here, refused, unwrapped
from .._core.truth import truth_by_type
from .._core.values import NDArray, array, from_dlpack
from .._relax.builder import BlockBuilder
from .._relax.expressions import Var, const, view
from .._relax.types import said, type_from

NN = "relax.frontend.nn"
CORE, OP = f"{NN} {NN}.core", f"{NN} {NN}.op"
R: Any = namespace("script.relax")
EXPORTS: Entered[Any] = Entered()
_default = {"dtype": "float32"}


def wrong_type(message: str, help: str | None = None) -> CompileError:
    return refused(message, help).of_kind(TypeError)


def wrong_value(message: str, help: str | None = None) -> CompileError:
    return refused(message, help).of_kind(ValueError)


@offered(f"{CORE} {NN}.op")
def get_default_dtype() -> str:
    return _default["dtype"]


@offered(CORE)
def set_default_dtype(dtype: str) -> None:
    _default["dtype"] = str(dtype)


def current_builder() -> BlockBuilder:
    if (builder := BlockBuilder.current()) is None:
        raise refused("no function is being built", "operators run in the methods that `export_tvm` or `jit` calls")
    return builder


def sizes_of(shape: Any, named: Callable[[str], Size] = Symbol) -> tuple[Size, ...]:
    """`named` gives the symbol for a string."""
    sizes: list[Any] = unwrapped(list(shape)) if np.iterable(shape) else [None]
    if not all(isinstance(size, str | Symbolic) or (isinstance(size, int) and size >= 0) for size in sizes):
        raise wrong_type(f"a shape is a list of natural numbers, names and symbolic sizes, not {shape!r}")
    return tuple(named(size) if isinstance(size, str) else size for size in sizes)


def tensor_type(sizes: Sequence[Size], dtype: Any) -> TensorType:
    return said(vocabulary.tensor, [sizes, str(dtype)])


def detached(value: Any) -> Any:
    """PyTorch does not share a tensor that wants a gradient."""
    return value.detach() if is_of_pytorch(value) else value


def _binary(name: str, is_swapped: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        operands = self, as_tensor(other, self.dtype)
        return emitted(getattr(R, name)(*operands[:: -1 if is_swapped else 1]), name)

    return method


@offered(f"{CORE} {NN}.op {NN}.modules")
class Tensor:
    """Each size is a number or a symbolic one. A number beside a tensor takes that one's dtype."""

    __array_ufunc__ = None
    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", is_swapped=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", is_swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def __init__(self, *, _expr: Any) -> None:
        if not isinstance(type := type_from(_expr.struct_info), TensorType) or type.has_unknown_dim:
            raise refused(f"an nn.Tensor has a known shape and dtype, unlike {script_type(type)}")
        self._value, self._sizes, self._dtype = _expr, type.shape, type.dtype

    @property
    def _expr(self) -> Any:
        return self._value

    @_expr.setter
    def _expr(self, value: Any) -> None:
        Tensor.__init__(self, _expr=value)

    def _unwrapped(self) -> expr.Expr:
        return self._expr._node

    @staticmethod
    def from_const(data: Any) -> Tensor:
        return Tensor(_expr=const(data))

    @staticmethod
    def from_scalar(data: Any, dtype: str) -> Tensor:
        return Tensor(_expr=const(data, dtype))

    @staticmethod
    def from_ty(ty: Any, name: str = "tensor") -> Tensor:
        return Tensor(_expr=Var(name, ty))

    from_struct_info = from_ty

    @staticmethod
    def placeholder(shape: Any, dtype: str, name: str = "tensor") -> Tensor:
        return Tensor.from_ty(tensor_type(sizes_of(shape), dtype), name)

    @property
    def shape(self) -> list[Any]:
        return [size if isinstance(size, int) else viewed(size) for size in self._sizes]

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    @property
    def dtype(self) -> str:
        return self._dtype

    def __repr__(self) -> str:
        return f'Tensor({self.shape}, "{self.dtype}")'

    def __bool__(self) -> bool:
        return truth_by_type(TensorType(self._sizes, self.dtype))

    def __neg__(self) -> Tensor:
        return emitted(R.negative(self), "negative")

    def astype(self, dtype: Any, name: str = "astype") -> Tensor:
        return self if self.dtype == str(dtype) else emitted(R.astype(self, str(dtype)), name)

    def reshape(self, *shape: Any) -> Tensor:
        return emitted(R.reshape(self, shape), "reshape")

    def permute_dims(self, *axes: int) -> Tensor:
        return emitted(R.permute_dims(self, axes or None), "permute_dims")

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return emitted(R.repeat(self, repeats, axis), "repeat")


@offered(f"{CORE} {NN}.modules")
class Parameter(Tensor):
    """It has an expression only while a method is exported, so until then its dtype may be one that we lack."""

    def __init__(self, shape: Any, dtype: Any = None) -> None:
        self._sizes, self._dtype = sizes_of(shape), str(dtype or get_default_dtype())
        self._value, self._span = None, here()
        self._data: NDArray | None = None
        self.attrs: dict[str, Any] = {}

    @Tensor._expr.getter
    def _expr(self) -> Any:  # type: ignore[override]
        if self._value is None and EXPORTS.innermost:
            advice = 'hold it in an attribute, a ModuleList or a ParameterList, and use no `param_mode` of "none"'
            raise refused(f"the parameter that was made at {self._span} is not passed to this method", advice)
        return self._variable("param", self._sizes) if self._value is None else self._value

    def _variable(self, name: str, sizes: Sequence[Size]) -> Var:
        try:
            return view(expr.Var(name, tensor_type(sizes, self.dtype), span=self._span))
        except CompileError as error:
            raise CompileError(f"the parameter `{name}`: {error.message}", self._span, error.help) from None

    def __bool__(self) -> bool:
        return True

    @property
    def data(self) -> NDArray | None:
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data = None if data is None else self._fitting(data)

    def _fitting(self, data: Any, subject: str = "the parameter") -> NDArray:
        if not hasattr(data, "__dlpack__"):
            raise wrong_type(f"{subject} takes a tensor or an array, not a {type(data).__name__}")
        if not isinstance(data, NDArray):
            data = array(data) if isinstance(data, np.ndarray) else from_dlpack(detached(data))
        known = [(size, own) for size, own in zip(data.shape, self._sizes, strict=False) if isinstance(own, int)]
        if data.ndim != self.ndim or data.dtype != self.dtype or any(size != own for size, own in known):
            given = f'Tensor({list(data.shape)}, "{data.dtype}")'
            raise wrong_value(f"{subject} is a {self}, but its data is a {given}")
        return data

    def to(self, dtype: Any = None) -> None:
        if dtype is not None and self._data is not None:
            raise wrong_value("a parameter that has data keeps its dtype", "call `to` before loading")
        self._dtype = str(dtype or self._dtype)


@offered(CORE)
class Object:
    """What a model only passes on, such as a cache."""

    def __init__(self, *, _expr: Any, _name: str) -> None:
        self._expr = _expr if isinstance(_expr, Var) else current_builder().emit(_expr, _name)
        if (type := self._expr._node.type) is not ANY:
            raise refused(f"an nn.Object has the type R.Any, not {script_type(type)}")

    def _unwrapped(self) -> expr.Expr:
        return self._expr._node


def as_tensor(value: Any, dtype: str) -> Any:
    """A number or a symbolic size becomes a scalar of `dtype`."""
    if isinstance(number := unwrapped(value), Symbolic):
        return emitted(R.full([], number, dtype), "size")
    return Tensor.from_scalar(number, dtype) if isinstance(number, int | float) else value


@offered(f"{CORE} {NN}.op", "wrap_nested")
def emitted(expr: Any, name: str) -> Any:
    """The value as a tensor, or a tuple of them. A size that only the run gives becomes a new symbol."""
    builder, name = current_builder(), name.replace(".", "_")
    var = expr if isinstance(expr, Var) else builder.emit(expr, name)
    if isinstance(type := var._node.type, TupleType):
        return tuple(emitted(var[index], f"{name}_{index}") for index in range(len(type.fields)))
    if isinstance(type, TensorType) and type.has_unknown_dim:
        sizes = [Symbol("size") if size is None else size for size in type.shape]
        var = builder.match_cast(var, type.with_sizes(sizes), name)
    return Tensor(_expr=var)
