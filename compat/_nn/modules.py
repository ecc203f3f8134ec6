"""A model as a tree of modules, parameters and effects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...base.errors import CompileError
from .._core.namespaces import offered
from .._core.objects import here
from .._relax.running import VirtualMachine, build
from .effects import Effect
from .exporting import Exporter
from .jit import TorchModule
from .spec import ModuleSpec
from .subroutines import SubroutineMixin
from .tensors import CORE, NN, Parameter, wrong_type, wrong_value

_PLACES = f"{CORE} {NN}.modules"


class _MismatchError(CompileError, KeyError):
    pass


@offered(_PLACES)
class Module(SubroutineMixin):
    def _children(self) -> list[tuple[Any, Any]]:
        return list(vars(self).items())

    def _replace_child(self, key: Any, child: Any) -> None:
        setattr(self, key, child)

    def _descendants(self, kind: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, child in self._children():
            if isinstance(child, kind):
                yield f"{prefix}{key}", child
            elif isinstance(child, Module):
                yield from child._descendants(kind, f"{prefix}{key}.")

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        return self._descendants(Parameter, prefix)

    def parameters(self) -> Iterator[Parameter]:
        return (param for _, param in self.named_parameters())

    def state_dict(self, *, prefix: str = "", destination: Any = None) -> dict[str, Parameter]:
        (state := {} if destination is None else destination).update(self.named_parameters(prefix))
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> tuple[list[str], list[str]]:
        """The values are parameters, tensors or arrays. Gives the missing names, and the unknown ones."""
        own, loaded = self.state_dict(), {}
        missing, unknown = [key for key in own if key not in state_dict], [key for key in state_dict if key not in own]
        if strict and (missing or unknown):
            raise _MismatchError(f"the state lacks {missing}, and the model lacks {unknown}", here())
        for key in filter(own.__contains__, state_dict):
            if (data := value.data if isinstance(value := state_dict[key], Parameter) else value) is None:
                raise wrong_value(f"the parameter `{key}` of the state has no data")
            loaded[key] = own[key]._fitting(data, f"the parameter `{key}`")
        for key, data in loaded.items():
            own[key].data = data
        return missing, unknown

    def to(self, dtype: Any = None) -> None:
        for _, child in self._children():
            if callable(getattr(child, "to", None)):
                child.to(dtype=dtype)
        if dtype is not None and isinstance(getattr(self, "dtype", None), str):
            self.dtype = dtype

    def __call__(self, *args: Any, **named: Any) -> Any:
        if (forward := getattr(self, "forward", None)) is None:
            raise NotImplementedError(f"the module {type(self).__name__} has no method `forward`")
        return forward(*args, **named)

    def export_tvm(self, spec: Any, debug: bool = False, allow_extern: bool = False) -> tuple[Any, ...]:
        """The Relax module, and each parameter with its name."""
        exported = Exporter(debug).build(ModuleSpec.from_raw(spec, self))
        return exported if allow_extern else exported[:2]

    def jit(
        self,
        spec: Any,
        device: Any = "cpu",
        pipeline: Any = "default_build",
        out_format: str = "torch",
        debug: bool = False,
    ) -> TorchModule:
        """The data of the parameters is compiled in."""
        if out_format != "torch":
            raise wrong_value(f'there is no out_format `{out_format}`: the only one is "torch"')
        spec = ModuleSpec.from_raw(spec, self)
        module = Exporter(debug, binds_data=True).build(spec)[0]
        return TorchModule(spec, VirtualMachine(build(module, relax_pipeline=pipeline), device), None)


class _Container(Module):
    """Its children are its items."""

    _items: Any

    def _checked(self, item: Any) -> Any:
        return item

    def _replace_child(self, key: Any, child: Any) -> None:
        self[key] = child

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        self._items[key] = self._checked(item)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class _List(_Container):
    def _children(self) -> list[tuple[Any, Any]]:
        return list(enumerate(self._items))

    def append(self, item: Any) -> None:
        self._items.append(self._checked(item))

    def extend(self, items: Iterable[Any]) -> None:
        self._items += map(self._checked, items)


def _of_the_dict(name: str) -> Any:
    return lambda self, *args, **named: getattr(self._items, name)(*args, **named)


class _Dict(_Container):
    keys, values, items, get, pop, clear = map(_of_the_dict, ("keys", "values", "items", "get", "pop", "clear"))

    def _children(self) -> list[tuple[Any, Any]]:
        return list(self._items.items())

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def update(self, items: Any) -> None:
        for key, item in dict(items).items():
            self[key] = item


class _OfParameters(_Container):
    params = property(lambda self: self._items)

    def _checked(self, item: Any) -> Any:
        if not isinstance(item, Parameter):
            raise wrong_type(f"a {type(self).__name__} holds parameters, not a {type(item).__name__}")
        return item


@offered(_PLACES)
class ModuleList(_List):
    modules = property(lambda self: self._items)

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._items = modules if isinstance(modules, list) else list(modules)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


@offered(CORE)
class ModuleDict(_Dict):
    modules = property(lambda self: self._items)

    def __init__(self, modules: Any = None) -> None:
        self._items = dict(modules or {})

    def __iter__(self) -> Iterator[Any]:
        """As in TVM, the modules and not their names."""
        return iter(self.values())


@offered(CORE)
class ParameterList(_OfParameters, _List):
    def __init__(self, params: Iterable[Parameter] | None = None) -> None:
        self._items = []
        self.extend(params or ())


@offered(CORE)
class ParameterDict(_OfParameters, _Dict):
    def __init__(self, params: Any = None) -> None:
        self._items = {}
        self.update(params or {})

    def __setitem__(self, key: Any, item: Any) -> None:
        if not isinstance(key, str):
            raise wrong_type(f"the name of a parameter is a string, not a {type(key).__name__}")
        super().__setitem__(key, item)


_VISITORS = {  # the first that fits
    ParameterDict: "visit_parameterdict",
    ParameterList: "visit_parameterlist",
    ModuleDict: "visit_moduledict",
    ModuleList: "visit_modulelist",
    Module: "visit_module",
    Effect: "visit_effect",
    Parameter: "visit_param",
}


@offered(f"{NN} {NN}.visitor")
class Mutator:
    """Each `visit_` method gives what takes the place of a node. It goes on to the children unless it is overridden."""

    def visit(self, name: str, node: Any) -> Any:
        for key, child in node._children() if isinstance(node, Module) else ():
            if visitor := next((each for kind, each in _VISITORS.items() if isinstance(child, kind)), None):
                node._replace_child(key, getattr(self, visitor)(f"{name}.{key}" if name else str(key), child))
        return node

    def visit_module(self, name: str, node: Any) -> Any:
        return self.visit(name, node)

    visit_parameterdict = visit_parameterlist = visit_moduledict = visit_modulelist = visit_module
    visit_effect = visit_param = visit_module
