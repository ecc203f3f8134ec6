"""`relay.build` and the graph executor. It is the same compiler, so here it also runs control flow."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, nearest
from ...ir.types import TensorType, Type
from .._core.libraries import LIBRARIES
from .._core.modules import as_module
from .._core.namespaces import offered
from .._core.objects import here
from .._core.targets import check_targets, checked_device
from .._core.timing import BenchmarkResult, RuntimeModule, timed
from .._core.values import NDArray, load_param_dict
from .running import VMExecutable, with_params

_GRAPH = "contrib.graph_executor contrib.graph_runtime"


@offered("relay.backend.executor_factory", "GraphExecutorFactoryModule")
class Library(VMExecutable):
    """It unpacks as `(graph, lib, params)`. The weights are compiled in, so `params` is empty."""

    ir_mod = property(lambda self: self._source)
    params = property(lambda self: {})

    @property
    def graph_json(self) -> str:
        return json.dumps({"nodes": [{"op": "null", "name": name} for name in self.get_function_params("main")]})

    def __getitem__(self, key: Any) -> Any:
        return (
            tuple(self)[key] if isinstance(key, int) else lambda *devices: create(self.graph_json, self, list(devices))
        )

    def __iter__(self) -> Iterator[Any]:
        return iter((self.graph_json, self, self.params))

    def get_lib(self) -> Library:
        return self

    def get_params(self) -> dict[str, Any]:
        return self.params

    def get_graph_json(self) -> str:
        return self.graph_json

    get_json = get_executor_config = get_graph_json


LIBRARIES["relay"] = Library  # which serves the VM too


@offered("relay relay.build_module")
def build(
    ir_mod: Any = None,
    target: Any = None,
    target_host: Any = None,
    *,
    params: Any = None,
    mod: Any = None,
    **options: Any,
) -> Library:
    check_targets(target, target_host)
    module = as_module(mod if ir_mod is None else ir_mod)
    module._require("main")
    return Library(with_params(module, params))


def _leaves(value: Any) -> list[Any]:
    parts = (
        value
        if isinstance(value, list)
        else value.parts
        if isinstance(value, Type) and not isinstance(value, TensorType)
        else None
    )
    return [value] if parts is None else [leaf for part in parts for leaf in _leaves(part)]


@offered(_GRAPH)
class GraphModule(RuntimeModule):
    def __init__(self, module: Any) -> None:
        if isinstance(module, GraphModule):  # scripts wrap what the library gives, and may keep using both
            self.__dict__ = module.__dict__
            return
        self._function = module.function("main").as_graph()
        self._types: dict[str, Any] = {param.name: param.type for param in self._function.entry.function.params}
        self._inputs: dict[str, NDArray] = {}
        self._outputs: list[NDArray] = []

    def _name(self, key: Any) -> str:
        if (name := dict(enumerate(self._types)).get(key, key)) not in self._types:
            raise ExecutionError(f"the graph has no input `{key}`", here(), nearest(str(key), self._types))
        return name

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """A value is converted to the input's dtype. A name in `params` that is no input is ignored, as in TVM."""
        given = {name: each for name, each in params.items() if name in self._types}
        for name, each in (given | ({} if key is None else {self._name(key): value})).items():
            self._inputs[name] = NDArray(np.array(each, getattr(self._types[name], "dtype", None)))

    def set_input_zero_copy(self, key: Any = None, value: Any = None, **params: Any) -> None:
        self._inputs |= {
            self._name(name): each for name, each in (params | ({} if key is None else {key: value})).items()
        }

    def load_params(self, params_bytes: bytes) -> None:
        self.set_input(**load_param_dict(params_bytes))

    def get_input(self, index: Any, out: NDArray | None = None) -> NDArray:
        """One that was never set is zeros."""
        type = self._types[name := self._name(index)]
        if name not in self._inputs:
            if not isinstance(type, TensorType) or type.has_unknown_dim:
                raise ExecutionError(f"the input `{name}` has not been set", here())
            self._inputs[name] = NDArray(np.zeros(type.shape, type.dtype))  # type: ignore[arg-type]
        return out.copyfrom(self._inputs[name]) if out else self._inputs[name]

    def run(self, **inputs: Any) -> None:
        self.set_input(**inputs)
        self._outputs = _leaves(self._function(*map(self.get_input, self._types)))

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        if not 0 <= index < len(self._outputs):
            raise ExecutionError(f"there is no output {index}" + ": call run() first" * (not self._outputs), here())
        return out.copyfrom(self._outputs[index]) if out else self._outputs[index]

    def get_num_outputs(self) -> int:
        return len(_leaves(self._function.entry.function.result_type))

    def get_num_inputs(self) -> int:
        return len(self._types)

    def get_input_index(self, name: str) -> int:
        return list(self._types).index(name) if name in self._types else -1

    def get_input_info(self) -> tuple[dict[str, Any], dict[str, str]]:
        return {n: type.shape for n, type in self._types.items()}, {n: type.dtype for n, type in self._types.items()}

    def benchmark(
        self,
        device: Any,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: Any = None,
        **inputs: Any,
    ) -> BenchmarkResult:
        self.set_input(**inputs)
        return timed(self[func_name], number, repeat, min_repeat_ms)


@offered(_GRAPH)
def create(graph_json_str: str, libmod: Library, device: Any = None, *, ctx: Any = None) -> GraphModule:
    checked_device(device or ctx)
    return GraphModule(libmod)


@offered("relay.backend relay.backend.executor relay.backend.runtime", "Executor", "Runtime")
class _BuildOption(dict[str, Any]):
    """`relay.build` takes these, and makes the same whichever they name."""

    def __init__(self, name: str, options: Any = None) -> None:
        super().__init__(options or {})
        self.name = name

    def __str__(self) -> str:
        return self.name
