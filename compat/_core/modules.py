"""`IRModule`, and what the expressions of both languages have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, Self

from ... import api
from ...base.errors import CompileError, nearest
from ...frontend.relax.operands import as_attribute
from ...ir import expr
from ...ir.equality import first_difference
from ...ir.module import Module
from ...ir.spelling import correction
from ...ir.symbolic import Symbolic
from ...ir.traversal import binders_in, used_by, walk
from ...ir.types import Type
from ...ir.user_kernel import UserKernel
from ...passes.machinery.module_builder import fingerprint
from ...passes.pipeline import CHECKING, run_passes, verification_is_on
from .namespaces import offered
from .numbers import viewed
from .objects import Array, Attrs, Object, blamed, here, refused, unwrapped


class Language(Protocol):
    """What differs between Relay and Relax."""

    def function(self, module: Module, name: str, is_checked: bool) -> Any:
        """The view of a function or a kernel of the module."""

    def call(self, callee: Any, args: Any, /) -> Any: ...

    def text(self, module: Module) -> str:
        """Of a module that may not be well formed."""
        ...


LANGUAGES: dict[str, Language] = {}


def language_of(module: Module) -> str:
    return "relax" if module.is_relax else "relay"


def in_language(module: Module, language: str) -> Module:
    return replace(module, is_relax=language == "relax")


@offered("ir ir.expr", "Expr", "RelayExpr", "RelaxExpr", "BaseExpr")
@offered("relay relay.expr relax relax.expr")
class Expr(Object):
    _language: ClassVar[str | None] = None  # None for what both languages have
    span = None

    def _as_module(self) -> IRModule:
        """For `IRModule.from_expr`."""
        raise refused(f"a module cannot be made of a {type(self).__name__}")

    def _compared(self) -> Any:
        """What structural equality looks at."""
        return self._node


@offered("ir ir.function")
class BaseFunc(Expr):
    @property
    def attrs(self) -> Attrs:
        return Attrs(self._node.attrs, viewed)

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> Self:
        given = attr_key_or_dict if isinstance(attr_key_or_dict, Mapping) else {attr_key_or_dict: attr_value}
        with blamed():
            return self._of(replace(self._node, attrs=self._node.attrs.update(as_attribute(unwrapped(given)))))

    with_attrs = with_attr

    def without_attr(self, attr_key: str) -> Self:
        return self._of(replace(self._node, attrs=self._node.attrs.discard(attr_key)))


@offered("ir ir.expr relay relay.expr relax relax.expr")
class GlobalVar(Expr):
    """Two of one name are the same."""

    _definition: Any = None  # if it came from a module

    def __init__(self, name_hint: str, type_annot: Any = None) -> None:
        self._node = expr.Global(str(name_hint))

    def _key(self) -> Any:
        return "@", self._node.name

    @property
    def name_hint(self) -> str:
        return self._node.name

    def __call__(self, *args: Any) -> Any:
        languages = [getattr(each, "_language", None) for each in (self._definition, *args)]
        return LANGUAGES["relax" if "relax" in languages else "relay"].call(self, args)

    def __getattr__(self, name: str) -> Any:
        if name not in ("checked_type", "struct_info", "ty") or self._definition is None:
            raise AttributeError(name)
        return getattr(self._definition, name)

    def __repr__(self) -> str:
        return f"@{self.name_hint}"


@offered("ir ir.op")
class Op(Expr):
    """Relax's names start with `relax.`."""

    known: ClassVar[set[str]] = set()
    own_attributes: ClassVar[dict[str, Callable[[str], Any]]] = {}  # each gives its value for an operator's name
    get_attr: ClassVar[Callable[[Op, str], Any]]  # `operator_attributes.py` has the methods for attributes

    def _key(self) -> Any:
        return "op", self._node

    @property
    def name(self) -> str:
        return self._node

    @classmethod
    def get(cls, op_name: str) -> Op:
        if op_name not in cls.known:
            raise refused(f"there is no operator `{op_name}`", correction(op_name, cls.known))
        return cls._of(str(op_name))

    @classmethod
    def list_op_names(cls) -> list[str]:
        return sorted(cls.known)

    def __call__(self, *args: Any) -> Any:
        return LANGUAGES["relax" if self.name.startswith("relax.") else "relay"].call(self, args)

    def __repr__(self) -> str:
        return f"Op({self.name})"

    def __str__(self) -> str:
        return self.name


def _name_of(key: Any) -> str:
    return getattr(key, "name_hint", key)


@offered("relay relay.module", "Module")
@offered("tvm ir ir.module")
class IRModule(api.Module):
    """It holds one persistent module at a time, as written, and checks that when it is first needed."""

    def __init__(
        self, functions: Any = None, type_definitions: Any = None, attrs: Any = None, global_infos: Any = None
    ) -> None:
        self.global_infos = dict(global_infos or {})  # they list devices, and so change nothing
        self._hold(Module(attrs=as_attribute(unwrapped(attrs or {}))))
        for key, value in [*(type_definitions or {}).items(), *(functions or {}).items()]:
            self[key] = value

    def _hold(self, module: Module, checked: Mapping[str, Any] | None = None) -> None:
        self._written, self._whole = module, None
        self._checked = dict(checked or {})  # the functions that are known to be in typed normal form

    @classmethod
    def _of(cls, module: Module, is_checked: bool = True) -> IRModule:
        made = cls()
        made._hold(module, module.functions if is_checked else None)
        return made

    @property
    def _ir(self) -> Module:
        self._whole = self._whole or checked(self._written)
        return self._whole

    def _for_entry(self, name: str) -> Module:
        """Only what the function needs is checked."""
        self._require(name)
        return checked(used_by([name], self._written))

    def _require(self, name: str) -> None:
        if name not in self:
            raise MissingFunctionError(f"the module has no function `{name}`", here(), nearest(name, self._names()))

    def _names(self) -> list[str]:
        return sorted([*self._written.functions, *self._written.kernels])

    # Functions and types

    def __contains__(self, key: Any) -> bool:
        return _name_of(key) in self._written.functions or _name_of(key) in self._written.kernels

    def __getitem__(self, key: Any) -> Any:
        if hasattr(key, "_definition_in"):
            return key._definition_in(self._written)
        self._require(name := _name_of(key))
        is_checked = self._checked.get(name) is self._written.functions.get(name)
        return LANGUAGES[language_of(self._written)].function(self._written, name, is_checked)

    def _require_relax(self, advice: str) -> None:
        if self._names() and not self._written.is_relax:
            raise refused("this module is Relay", advice)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not hasattr(value, "_added_to"):
            raise refused(f"a module holds functions and type definitions, not a {type(value).__name__}")
        if self._names() and value._language != language_of(self._written):
            raise refused("a module cannot hold both Relay and Relax")
        name, module = _name_of(key), in_language(self._written, value._language)
        with blamed():
            self._hold(value._added_to(module, name), self._checked)

    def __delitem__(self, key: Any) -> None:
        self._require(name := _name_of(key))
        self._hold(without(self._written, name), self._checked)

    update_func = __setitem__

    def update(self, other: Any) -> None:
        other = other if isinstance(other, IRModule) else IRModule(other)
        ours, theirs = self._written, other._written
        if self._names() and other._names() and ours.is_relax != theirs.is_relax:
            raise refused("a module cannot hold both Relay and Relax")
        tables = {name: getattr(ours, name).update(getattr(theirs, name)) for name in ("functions", "types", "kernels")}
        self._hold(replace(ours, **tables, is_relax=ours.is_relax or theirs.is_relax), self._checked | other._checked)

    def get_global_var(self, name: str) -> GlobalVar:
        var = GlobalVar(name)
        var._definition = self[name]
        return var

    def get_global_vars(self) -> Array:
        return Array(map(self.get_global_var, self._names()))

    global_vars = property(get_global_vars)

    @property
    def functions(self) -> dict[GlobalVar, Any]:
        return {var: var._definition for var in self.get_global_vars()}

    def functions_items(self) -> list[tuple[GlobalVar, Any]]:
        return list(self.functions.items())

    def __iter__(self) -> Iterator[GlobalVar]:
        return iter(self.get_global_vars())

    def __getattr__(self, name: str) -> Any:
        """`Module.main`, as a script's class is used."""
        if name.startswith("_") or name not in self:
            raise AttributeError(f"the module has no attribute or function `{name}`")
        return self.get_global_var(name)

    def get_global_type_var(self, name: str) -> Any:
        return self.get_type(name)[0]

    def get_global_type_vars(self) -> Array:
        return Array(map(self.get_global_type_var, sorted(self._written.types)))

    def get_type(self, name: str) -> tuple[Any, ...]:
        """The type, and then its constructors."""
        if name not in self._written.types:
            raise MissingFunctionError(f"the module has no type `{name}`", here(), nearest(name, self._written.types))
        definition = self._relay().definition(self._written.types[name])
        return definition.header, *definition.constructors

    @property
    def type_definitions(self) -> dict[Any, Any]:
        return {var: self[var] for var in self.get_global_type_vars()}

    def get_constructor(self, tag: int) -> Any:
        return next(each for name in self._written.types for each in self.get_type(name)[1:] if each.tag == tag)

    def import_from_std(self, file_to_import: str) -> None:
        if file_to_import not in ("prelude.rly", "nat.rly", "core.rly"):
            raise refused(f"the library `{file_to_import}` is not supported: only prelude.rly and nat.rly are")
        library = IRModule._of(self._relay().prelude())
        library.update(self)  # the module's own definitions win
        self._hold(library._written, library._checked)

    def _relay(self) -> Any:
        return LANGUAGES["relay"]

    # The whole

    @classmethod
    def from_expr(cls, expr: Any, functions: Any = None, type_defs: Any = None) -> IRModule:
        module = cls(functions, type_defs)
        module.update(unwrapped_tuple(expr)._as_module())
        return module

    def clone(self) -> IRModule:
        return self._with()

    __copy__ = clone

    def __deepcopy__(self, memo: Any) -> IRModule:
        return self.clone()

    @property
    def attrs(self) -> Attrs:
        return Attrs(self._written.attrs, viewed)

    def update_global_info(self, name: str, global_info: Any) -> None:
        self.global_infos[name] = global_info

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attrs(self, attr_map: Mapping[str, Any]) -> IRModule:
        with blamed():
            return self._with(attrs=self._written.attrs.update(as_attribute(unwrapped(attr_map))))

    def with_attr(self, attr_key: str, attr_value: Any) -> IRModule:
        return self.with_attrs({attr_key: attr_value})

    def without_attr(self, attr_key: str) -> IRModule:
        return self._with(attrs=self._written.attrs.discard(attr_key))

    def _with(self, **fields: Any) -> IRModule:
        copy = IRModule()
        copy._hold(replace(self._written, **fields), self._checked)
        return copy

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        """A module that does not pass the checks is printed as far as its types are written."""
        try:
            return super().astext()
        except CompileError:
            return LANGUAGES[language_of(self._written)].text(self._written)

    def script(self, **options: Any) -> str:
        return self.astext()

    def show(self, *style: Any, **options: Any) -> None:
        print(self.astext())

    def __str__(self) -> str:
        return self.astext()

    __repr__ = __str__

    def _compared(self) -> Module:
        return self._written

    _held = _compared

    @classmethod
    def _holding(cls, module: Module) -> IRModule:
        return cls._of(module, is_checked=False)

    def same_as(self, other: object) -> bool:
        return self is other

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, api.Module) and structural_equal(self, other))

    __hash__ = object.__hash__


class MissingFunctionError(CompileError, KeyError, ValueError):
    pass


def unwrapped_tuple(value: Any) -> Any:
    """The expression behind Relay's `TupleWrapper`."""
    return value.astuple() if hasattr(value, "astuple") else value


def without(module: Module, name: str) -> Module:
    return replace(module, functions=module.functions.discard(name), kernels=module.kernels.discard(name))


def checked(module: Module) -> Module:
    with blamed():
        return run_passes(module, CHECKING, verification_is_on())


def as_module(value: Any) -> IRModule:
    """A bare function serves wherever a module does, and so does a module from `batonvm.load`."""
    if isinstance(value, api.Module):
        return value if isinstance(value, IRModule) else IRModule._of(api.unwrap(value))
    if not isinstance(unwrapped_tuple(value), Expr):
        raise refused(f"expected a module, but got a {type(value).__name__}")
    return IRModule.from_expr(value)


def _comparable(value: Any) -> Any:
    return value._compared() if hasattr(type(value), "_compared") else unwrapped(value)


def _is_relax(value: Any) -> bool:
    return value._written.is_relax if isinstance(value, IRModule) else getattr(value, "_language", None) == "relax"


def _difference(lhs: Any, rhs: Any, map_free_vars: bool) -> str | None:
    sides = [as_module(side) if isinstance(side, api.Module) else unwrapped_tuple(side) for side in (lhs, rhs)]
    if all(isinstance(side, Mapping) for side in sides):
        if set(lhs) != set(rhs):
            return f"the keys are {list(lhs)} and {list(rhs)}"
        return _difference([lhs[key] for key in lhs], [rhs[key] for key in lhs], map_free_vars)
    if all(isinstance(side, Sequence) and not isinstance(side, str) for side in sides):
        pairs = zip(*sides, strict=False)
        found = (f"at item {n}: {text}" for n, (a, b) in enumerate(pairs) if (text := _difference(a, b, map_free_vars)))
        return next(found, None) if len(lhs) == len(rhs) else f"the lengths are {len(lhs)} and {len(rhs)}"
    with blamed():
        left, right = (
            side._compared_with(other) if hasattr(type(side), "_compared_with") else _beside(side, other)
            for side, other in (sides, sides[::-1])
        )
        if isinstance(left, Module) and isinstance(right, Module):
            left, right = (run_passes(each, CHECKING[:1]) for each in (left, right))
        return first_difference(left, right, True, map_free_vars, is_coarse=any(map(_is_relax, sides)))


def _beside(value: Any, other: Any) -> Any:
    """In TVM 0.27 a number or a size is itself a value of Relax."""
    is_number = isinstance(unwrapped(value), int | float | Symbolic)
    if is_number and isinstance(getattr(other, "_node", None), expr.PrimValue):
        return type(other)(value)._node
    return _comparable(value)


@offered("ir ir.base ffi ffi.structural")
def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    return _difference(lhs, rhs, map_free_vars) is None


class DifferenceError(CompileError, ValueError):
    pass


@offered("ir ir.base")
def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if difference := _difference(lhs, rhs, map_free_vars):
        raise DifferenceError(f"StructuralEqual check failed: {difference}", here())


@offered("ir ir.base ffi ffi.structural")
def structural_hash(node: Any, map_free_vars: bool = False) -> int:
    """Of only what `structural_equal` never overlooks, so of no size, and no float among an operator's attributes."""
    if isinstance(node, list | tuple):
        return hash(tuple([structural_hash(item, map_free_vars) for item in node]))
    match compared := _comparable(node):
        case Module():
            with blamed():
                functions = run_passes(compared, CHECKING[:1]).functions
            return hash(frozenset([*[(name, _hash_of(each)) for name, each in functions.items()], *compared.kernels]))
        case UserKernel():
            return hash(fingerprint(compared))
        case expr.Node():
            return _hash_of(compared, map_free_vars)
        case Type():
            return hash((compared.size, len(compared.sizes), getattr(compared, "dtype", None)))
    return hash(frozenset(compared) if isinstance(compared, dict) else repr(compared))


def _hash_of(root: expr.Node, maps_free_variables: bool = False) -> int:
    numbers = {var: number for number, var in enumerate(binders_in(root))}

    def mark(node: expr.Node) -> Any:
        match node:
            case expr.Var():
                return numbers.setdefault(node, len(numbers)) if maps_free_variables else numbers.get(node, id(node))
            case expr.Constant(array):
                return array.dtype.name, array.shape, hash(array.tobytes())
            case expr.Apply(operator):
                return operator.name, *[item for item in operator.attributes.items() if not isinstance(item[1], float)]
            case expr.Function():
                return *sorted(node.attrs.discard(expr.RESULT_NAMES)), len(node.params)
        return type(node), getattr(node, "index", None), getattr(node, "name", None)

    return hash(tuple(map(mark, walk(root))))
