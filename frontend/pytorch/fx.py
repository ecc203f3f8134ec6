"""Read a graph of `torch.fx`. Its nodes call Python, so each is run on tensors that listen for PyTorch's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import methodcaller
from typing import Any

from ...base.errors import CompileError, Span, counted
from ...ir.expr import Var
from ...ir.symbolic import Symbol
from ...ir.types import TensorType
from ..writing.questions import Undecided, answering
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import tensor_of
from .calls import call
from .control import branched
from .custom import by_the_user, custom_converters
from .decomposing import Listening
from .examples import example_of
from .library import RaisedError, torch
from .memory import Handle, Lost, current_memory, usable, using
from .numbers import Number, number_of
from .places import place_in_program, reading
from .reader import Imported, import_model
from .state import State


def import_graph(model: Any, inputs: Sequence[TensorType], keeps_parameters: bool, span: Span | None) -> Imported:
    """The parameters follow the inputs in the order of their names."""
    if not isinstance(model, torch.fx.GraphModule):
        advice = "make one with torch.fx.symbolic_trace"
        raise CompileError(f"expected a GraphModule, but got a {type(model).__name__}", span, advice)
    weights = dict(sorted(model.named_parameters(), key=lambda pair: pair[0])) if keeps_parameters else {}

    def forward(state: State) -> tuple[list[Var], Any]:
        params = [Var(f"inp_{at}", type, span=span) for at, type in enumerate(inputs)]
        for name, weight in weights.items():
            state.handle(weight, name)
        return params, _Run(model, state, params).result()

    return import_model(forward, weights, span, keeps_unread=True)


def gives_a_tuple(model: Any) -> bool:
    return isinstance(model.graph.output_node().args[0], list | tuple)


class _Run:
    def __init__(self, model: Any, state: State, params: Sequence[Var]) -> None:
        self._model, self._state = model, state
        self._values: dict[Any, Any] = _placed(model.graph.find_nodes(op="placeholder"), params)
        self._classes: dict[Any, type] = {}  # of the results that are tuples with fields or methods

    def result(self) -> Any:
        for node in self._model.graph.nodes:
            if node.op == "output":
                return torch.fx.node.map_arg(node.args[0], self._value)
            if node.op == "get_attr":
                found = reduce(getattr, node.target.split("."), self._model)
                self._values[node] = self._state.value_of(found, node.target)
            elif node.op != "placeholder":
                key = self._key(node)
                with reading(getattr(key, "__name__", key), place_in_program(node)):
                    self._values[node] = self._converted(key, node)
        return ()

    def _value(self, node: Any) -> Any:
        return usable(self._values[node])

    def _key(self, node: Any) -> Any:
        """The class of a module, or the name of a function or a method."""
        if node.op == "call_module":
            return type(self._model.get_submodule(node.target))
        return getattr(node.target, "__name__", str(node.target))

    def _converted(self, key: Any, node: Any) -> Any:
        if key not in custom_converters.get({}):
            return _in_each_case(partial(self._heard, node))
        return by_the_user(key, node, self._value, next(map(self._value, node.all_input_nodes), None))

    def _heard(self, node: Any) -> Any:
        mode = Listening(call)
        args, named = torch.fx.node.map_arg((node.args, node.kwargs), partial(self._lent, mode))
        if node.op == "call_module":
            module = self._model.get_submodule(node.target)
            weights = mode.lent(self._weights(module, node.target))
            code = partial(torch.func.functional_call, module, weights, tuple(args), dict(named), tie_weights=False)
        elif node.op == "call_method":
            code = partial(methodcaller(node.target, *args[1:], **named), args[0])
        else:
            code = partial(node.target, *args, **named)
        result = mode.run(code, RaisedError)
        if isinstance(result, tuple):
            self._classes[node] = type(result)
        return mode.ours(result)

    def _lent(self, mode: Listening, node: Any) -> Any:
        value, kind = mode.lent(self._value(node)), self._classes.get(node)
        return value if kind is None else getattr(kind, "_make", kind)(value)

    def _weights(self, module: Any, path: str) -> dict[str, Handle]:
        tensors = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        return {name: self._state.handle(tensor, f"{path}.{name}") for name, tensor in tensors}


def _placed(placeholders: Sequence[Any], params: Sequence[Var]) -> dict[Any, Any]:
    """A placeholder that gets no input keeps its default. Dynamo also makes one for each open size, by its name."""
    scope, values = current_scope(), {}
    symbols = {size.name: size for param in params for size in param.type.sizes if isinstance(size, Symbol)}
    scope.symbols.update(size for param in params for size in param.type.sizes if isinstance(size, Symbol))
    for node in placeholders:
        if isinstance(example := node.meta.get("example_value"), torch.SymInt):
            size = symbols.get(node.name) or symbols.get(str(example))
            values[node] = number_of(size) if size else Lost(f"no input has the size `{node.name}`")
    tensors = [node for node in placeholders if node not in values]
    if len(params) > len(tensors) or not all(node.args for node in tensors[len(params) :]):
        raise ModelError(f"the model has {counted(len(tensors), 'input')}, and `input_info` lists {len(params)}")
    handles = [Handle.of(x, example_of(x)) for x in map(tensor_of, params)]
    return values | dict(zip(tensors, [*handles, *[node.args[0] for node in tensors[len(params) :]]], strict=True))


def _in_each_case(run: Callable[[], Any], answers: Sequence[int] = ()) -> Any:
    """If the Python code asks about a size that is open, the program gets a branch for each answer."""
    try:
        with answering(answers), using(current_memory().new_child()) as memory:
            result = run()
    except Undecided as asked:
        then, otherwise = (lambda answer=answer: [_in_each_case(run, [*answers, answer])] for answer in (1, 0))
        return branched(Number(asked.question), then, otherwise)[0]
    current_memory().update(memory.maps[0])
    return result
