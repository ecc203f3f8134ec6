"""`Prelude`, and the classes that add tensor arrays to its module."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from pyrsistent import pmap

from ...adt import tensor_arrays
from ...adt.tensor_arrays import Family, Shape, sizes_text
from ...frontend.relay import definitions
from ...ir.limits import deep_recursion
from ...ir.module import Module
from ...ir.types import DataType
from .._core.modules import IRModule, checked
from .._core.namespaces import offered
from .._core.numbers import AnySize
from .._core.objects import blamed, refused
from .types import TensorType

_PLACES = "relay relay.prelude"
_USUAL_DTYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16")
_OLD_NAMES = {
    "List": ("l", "cons", "nil"),
    "Option": ("optional", "some", "none"),
    "Tree": ("tree", "rose"),
    "nat": ("nat", "z", "s"),
}


def _shape(sizes: Iterable[Any]) -> Shape:
    return TensorType(sizes)._node.shape


def _family(dtype: Any, shape: Any = None, batch_dim: Any = None) -> Family:
    return Family(str(dtype), None if shape is None else _shape(shape), isinstance(batch_dim, int) and batch_dim == 1)


@cache
def _usual_types() -> Module:
    prelude, names = definitions.Prelude({}), [Family(dtype).type for dtype in _USUAL_DTYPES]
    return Module(types=pmap({name: prelude.definition(name) for name in names}))


@offered(_PLACES)
class Prelude:
    """Adds the prelude to a module. Its functions are attributes: `prelude.map`.

    A function of the tensor arrays is added when it is first asked for.
    """

    def __init__(self, mod: IRModule | None = None) -> None:
        self.mod = IRModule() if mod is None else mod
        self.load_prelude()

    def load_prelude(self) -> None:
        self.mod.import_from_std("prelude.rly")
        self._add(_usual_types())

    def _add(self, library: Module) -> None:
        """The module's own definitions win."""
        whole = IRModule._of(library)
        whole.update(self.mod)
        self.mod.update(whole)

    def _load(self, functions: Iterable[str] = (), types: Iterable[str] = ()) -> None:
        """Those that the module lacks and the prelude has."""
        module = self.mod._written
        prelude = definitions.Prelude(module.types, {name for name, f in module.functions.items() if not f.is_library})
        with blamed(), deep_recursion():
            wanted = [prelude.want(name) for name in functions if name not in self.mod and prelude.has_function(name)]
            added = {name: prelude.definition(name) for name in types if prelude.arity_of(name) is not None}
            self._add(Module(types=pmap(added)))
            if wanted:
                self._add(checked(prelude.completed({})))

    def _function(self, name: str) -> Any:
        if name not in self.mod:
            self._load([name])
        return self.mod.get_global_var(name)

    def _type(self, name: str) -> tuple[Any, ...]:
        if name not in self.mod._written.types:
            self._load(types=[name])
        return self.mod.get_type(name)

    def _constructor(self, type_name: str, name: str) -> Any:
        found = next((each for each in self._type(type_name) if each.name_hint == name), None)
        if found is None:
            raise refused(f"the type `{type_name}` has no constructor `{name}`")
        return found

    def __getattr__(self, name: str) -> Any:
        """Old scripts also reach the types and constructors so: `prelude.l`, `prelude.cons`."""
        if name != "mod" and (name in self.mod or tensor_arrays.function_text(name)):
            return self._function(name)
        for type, names in _OLD_NAMES.items():
            if name in names:
                return self.mod.get_type(type)[names.index(name)]
        raise AttributeError(f"the prelude has no `{name}`; docs/language.md lists what it has")

    def get_name(self, canonical: str, dtype: str) -> str:
        return _family(dtype).name(canonical)

    def get_global_var(self, canonical: str, dtype: str) -> Any:
        return self._function(self.get_name(canonical, dtype))

    def get_type(self, canonical: str, dtype: str) -> Any:
        return self._type(self.get_name(canonical, dtype))[0]

    def get_ctor(self, ty_name: str, canonical: str, dtype: str) -> Any:
        return self._constructor(ty_name, self.get_name(canonical, dtype))

    def get_tensor_ctor(self, canonical: str, dtype: str) -> Any:
        return self.get_ctor(_family(dtype).type, canonical, dtype)

    def get_name_static(self, canonical: str, dtype: str, shape: Any, batch_dim: Any = None) -> str:
        return _family(dtype, shape, batch_dim).name(canonical)

    def get_global_var_static(self, canonical: str, dtype: str, shape: Any, batch_dim: Any = None) -> Any:
        return self._function(self.get_name_static(canonical, dtype, shape, batch_dim))

    def get_type_static(self, canonical: str, dtype: str, shape: Any) -> Any:
        return self._type(self.get_name_static(canonical, dtype, shape))[0]

    def get_ctor_static(self, ty_name: str, name: str, dtype: str, shape: Any) -> Any:
        return self._constructor(*[self.get_name_static(each, dtype, shape) for each in (ty_name, name)])

    def get_tensor_ctor_static(self, name: str, dtype: str, shape: Any) -> Any:
        return self.get_ctor_static("tensor_t", name, dtype, shape)


@offered(_PLACES)
class TensorArrayOps:
    """The family of one dtype. `define_<role>()` adds one of its functions."""

    def __init__(self, prelude: Prelude, dtype: str) -> None:
        self.prelude, self.dtype, self._family = prelude, dtype, _family(dtype)
        self.list, self.cons, self.nil = prelude.mod.get_type("List")

    def get_name(self, canonical: str, extra_shapes: Mapping[str, Any] | None = None) -> str:
        extras = [f"_{operand}_{sizes_text(_shape(sizes))}" for operand, sizes in (extra_shapes or {}).items()]
        name = self._family.name(canonical)
        return "".join([name.removesuffix("scalar") if extras else name, *extras])

    def get_global_var(self, canonical: str) -> Any:
        return self.prelude._function(self.get_name(canonical))

    def get_type(self, canonical: str) -> Any:
        return self.prelude._type(self.get_name(canonical))[0]

    def get_ctor(self, canonical: str) -> Any:
        return self.prelude._constructor(self._family.type, self.get_name(canonical))

    @property
    def tensor_type_var(self) -> Any:
        return self.get_type("tensor_t")

    def _define(self, *roles: str) -> None:
        self.prelude._load(map(self.get_name, roles), [self._family.type])

    def register(self) -> None:
        self._define(*self._family.roles)

    def __getattr__(self, name: str) -> Callable[[], None]:
        if not name.startswith("define_tensor"):
            raise AttributeError(f"{type(self).__name__} has no `{name}`")
        role = name.removeprefix("define_")
        return partial(self._define, "tensor_concatenate" if role == "tensor_concat" else role)


@offered(_PLACES)
class StaticTensorArrayOps(TensorArrayOps):
    """The family of one dtype and shape."""

    def __init__(self, prelude: Prelude, dtype: str, shape: Sequence[Any], batch_dim: Any = None) -> None:
        super().__init__(prelude, dtype)
        self.shape, self.batch_dim, self._family = shape, batch_dim, _family(dtype, shape, batch_dim)

    def is_cached(self, name: str) -> bool:
        return name in self.prelude.mod

    def define_tensor_array_scatter(self, indices_shape: Any = None, force_update: bool = False) -> None:
        extra_shapes = None if indices_shape is None else {"indices": indices_shape}
        self.prelude._load([self.get_name("tensor_array_scatter", extra_shapes)])

    def define_tensor_array_split(
        self, value_shape: Any = None, lengths_shape: Any = None, force_update: bool = False
    ) -> None:
        """The function keeps its name whatever the shape of the value that it splits."""
        role, mod = "tensor_array_split", self.prelude.mod
        if self.shape and (force_update or self.get_name(role) not in mod):
            value = {"value": self.shape if value_shape is None else value_shape}
            mod[self.get_name(role)] = mod[self.prelude._function(self.get_name(role, value))]
            del mod[self.get_name(role, value)]


@offered(_PLACES)
def get_tensor_array_shape(expr: Any, dtype: str, prelude: Prelude) -> tuple[Any, ...] | None:
    """Of the tensors in an array, or None if their family has no shape."""
    module = prelude.mod.clone()
    module.update(IRModule.from_expr(expr))
    array = module._for_entry("main").functions["main"].result_type
    element = array.args[0] if isinstance(array, DataType) and array.name == "List" else None
    if not isinstance(element, DataType) or not (family := tensor_arrays.family_of_type(element.name)):
        raise refused(f"expected a tensor array, but got {array}")
    if family.shape is None or family.dtype != dtype:
        return None
    return tuple(AnySize() if size is None else size for size in family.shape)
