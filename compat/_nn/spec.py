"""Which methods of a model to export, and the types of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import counted, nearest
from ...base.signatures import signature_of
from ...vm.boundary.foreign_tensors import is_of_pytorch
from .._core.namespaces import offer, offered
from .._core.objects import here, refused
from .tensors import NN, sizes_of, wrong_type, wrong_value

_SPEC = f"{NN}.spec"
_MODES = ("plain", "packed", "none")
offer(_SPEC, **dict.fromkeys(["ArgSpecType", "MethodSpecType", "ModuleSpecType", "SpecAny"], Any))


@offered(_SPEC)
class Int:
    """The method gets a symbolic size, and the function takes it as a shape of one element."""

    def __repr__(self) -> str:
        return "int"


@offered(_SPEC)
class Tensor:
    def __init__(self, shape: Sequence[Any], dtype: Any) -> None:
        sizes_of(shape)
        self.shape, self.dtype, self._span = list(shape), str(dtype), here()

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@offered(_SPEC)
@dataclass(repr=False)
class Object:
    object_type: type

    def __repr__(self) -> str:
        return "object"


@offered(_SPEC)
@dataclass(repr=False)
class Tuple:
    """The method gets a list if `elements` is one."""

    name: str
    elements: Sequence[Any]

    def __repr__(self) -> str:
        return repr(self.elements)


def _argument(given: Any, name: str) -> Any:
    if given is int or given is Int or (isinstance(given, str) and given == "int"):
        return Int()
    if isinstance(given, Int | Tensor | Object):
        return given
    if not isinstance(parts := given.elements if isinstance(given, Tuple) else given, list | tuple):
        advice = "write spec.Tensor(shape, dtype), int, spec.Object(cls), or a tuple or a list of them"
        raise wrong_type(f"{given!r} does not describe the argument `{name}`", advice)
    kind = list if isinstance(parts, list) else tuple
    return Tuple(name, kind(_argument(part, f"{name}_{at}") for at, part in enumerate(parts)))


@offered(_SPEC)
@dataclass(repr=False)
class MethodSpec:
    method: Callable[..., Any]
    arg_names: list[str]
    arg_specs: list[Any]
    param_mode: str = "plain"
    effect_mode: str = "plain"

    def __post_init__(self) -> None:
        for mode in (self.param_mode, self.effect_mode):
            if mode not in _MODES:
                raise wrong_value(f"there is no mode `{mode}`; the modes are {', '.join(_MODES)}")
        self.arg_specs = list(map(_argument, self.arg_specs, self.arg_names))
        self.arg_names = list(self.arg_names[: len(self.arg_specs)])

    def call(self, args: Sequence[Any]) -> Any:
        """An argument that the spec leaves out keeps its default."""
        named, params = dict(zip(self.arg_names, args, strict=True)), signature_of(self.method).parameters
        is_by_name = all(key in params and params[key].kind is not params[key].POSITIONAL_ONLY for key in named)
        return self.method(**named) if is_by_name else self.method(*args)

    def _repr(self, name: str) -> str:
        return f"{name}({', '.join(map('{}: {}'.format, self.arg_names, self.arg_specs))})"

    def __repr__(self) -> str:
        return self._repr("MethodSpec")

    @staticmethod
    def from_raw(spec: Any, method: Callable[..., Any]) -> MethodSpec:
        """The key `$` holds the modes. As in TVM, a key that names no parameter is ignored."""
        if isinstance(spec, MethodSpec):
            return spec
        params, modes = signature_of(method).parameters, _mapping(spec).get("$", {})
        for name, param in params.items():
            is_needed = param.default is param.empty and param.kind not in (param.VAR_POSITIONAL, param.VAR_KEYWORD)
            if is_needed and name not in spec:
                raise wrong_type(f"the spec lacks the argument `{name}`", nearest(name, spec))
        names = [name for name in params if name in spec]
        chosen = [modes.get(kind, "plain") for kind in ("param_mode", "effect_mode")]
        return MethodSpec(method, names, [spec[name] for name in names], *chosen)

    @staticmethod
    def from_torch(args: Sequence[Any], method: Callable[..., Any]) -> MethodSpec:
        if len(names := list(signature_of(method).parameters)) != len(args):
            raise wrong_type(f"the method takes {counted(len(names), 'argument')}, not {len(args)}")
        return MethodSpec(method, names, list(map(_described, args)))


def _described(example: Any) -> Any:
    if is_of_pytorch(example):
        return Tensor(example.shape, str(example.dtype).removeprefix("torch."))
    return type(example)


def _mapping(spec: Any) -> Mapping[str, Any]:
    if not isinstance(spec, Mapping):
        advice = 'write {"forward": {"x": spec.Tensor(shape, dtype)}}'
        raise wrong_type(f"a spec is a dict of names, not a {type(spec).__name__}", advice)
    return spec


@offered(_SPEC)
@dataclass(repr=False)
class ModuleSpec:
    module: Any
    method_names: list[str]
    method_specs: list[MethodSpec]

    @staticmethod
    def from_raw(spec: Any, module: Any) -> ModuleSpec:
        if isinstance(spec, ModuleSpec):
            return spec
        for name, given in _mapping(spec).items():
            if not isinstance(given, MethodSpec) and not callable(getattr(module, name, None)):
                raise refused(f"the model has no method `{name}`", nearest(name, dir(module)))
        methods = [MethodSpec.from_raw(given, getattr(module, name, module)) for name, given in spec.items()]
        return ModuleSpec(module, list(spec), methods)

    @property
    def methods(self) -> dict[str, MethodSpec]:
        return dict(zip(self.method_names, self.method_specs, strict=True))

    def __repr__(self) -> str:
        return "\n  ".join(["ModuleSpec:", *[method._repr(name) for name, method in self.methods.items()]])
