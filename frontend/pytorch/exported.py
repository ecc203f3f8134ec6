"""Read the result of `torch.export.export`, by running its graph on tensors of ours."""

from __future__ import annotations

import copy
import re
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from ...base.errors import CompileError, Span
from ...ir.expr import Var
from ...ir.symbolic import Size
from ...ir.types import TensorType
from ..writing.choices import by_cases
from ..writing.scans import scanned
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import Tensor, tensor_of
from .calls import call
from .control import ENDLESS, branched, looped
from .converters import bound
from .custom import by_the_user, custom_converters
from .examples import example_of, shares_memory
from .library import RaisedError, UnsupportedError, name_of_dtype, operator_named, torch
from .memory import Chain, Handle, Lost, current_memory, usable, using
from .numbers import Number, calculated, chosen, dtype_of_number, number_of, require
from .payloads import found_in, is_static, mapped
from .places import place_in_program, reading
from .reader import Imported, import_model
from .state import State
from .symbols import Symbols, evaluated

_SMALLEST_OPEN_SIZE = 2  # the exporter assumes it of every size, and its own module then takes 0 and 1 too
# A guard that concerns only the example's layout: it asks for that, or tells two strides apart, which are products.
_OF_THE_LAYOUT = re.compile(r"\.stride\(|\.storage_offset\(|\._base|\* ?max\(1, .* != ")
_SPLITS = ("aten::split", "aten::unsafe_split", "aten::chunk", "aten::unsafe_chunk")
_CALCULATIONS = {  # by the names of Python's functions
    **{name: name for name in ("add", "sub", "mul", "neg", "abs", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")},
    **{name: name for name in ("floor", "ceil", "sqrt")},
    **{"truediv": "div", "mod": "remainder", "and_": "__and__", "or_": "__or__", "xor": "__xor__", "not_": "__not__"},
    **{"lshift": "__lshift__", "rshift": "__rshift__", "trunc": "Int", "sym_int": "Int", "sym_float": "Float"},
    **{"sym_not": "__not__", "sym_max": "max", "sym_min": "min", "sym_sqrt": "sqrt", "_sym_sqrt": "sqrt"},
}
_ON_NUMBERS = {*_CALCULATIONS, "aten::_assert_scalar"}


def import_program(program: Any, keeps_parameters: bool, span: Span | None) -> Imported:
    if not isinstance(program, torch.export.ExportedProgram):
        advice = "make one with torch.export.export"
        raise CompileError(f"expected an ExportedProgram, but got a {type(program).__name__}", span, advice)
    names = {target: name for name, target in program.graph_signature.inputs_to_parameters.items()}
    weights = {names[target]: tensor for target, tensor in program.named_parameters() if keeps_parameters}
    return import_model(partial(_forward, program), weights, span, keeps_unread=True)


def _forward(program: Any, state: State) -> tuple[list[Var], Any]:
    signature, inputs, held, args = program.graph_signature, _Inputs(), {}, []
    stored = {**program.state_dict, **program.constants}
    for spec, node in zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind.name == "USER_INPUT":
            args.append(inputs.added(node.name, node.meta.get("val")))
        elif isinstance(stored.get(spec.target), torch.Tensor):
            args.append(held.setdefault(spec.target, state.handle(stored[spec.target], spec.target)))
        else:
            args.append(Lost(f"`{node.name}` is no tensor, but an object or an effect, which is not supported"))
    inputs.check(program)
    results = list(zip(signature.output_specs, _run(program.graph_module, args), strict=True))
    for spec, result in results:
        if spec.target in held and spec.kind.name.endswith("_MUTATION"):
            held[spec.target].storage.set(result.read())
    given = [result for spec, result in results if spec.kind.name == "USER_OUTPUT"]
    return inputs.params, _nested(program.call_spec.out_spec, iter(given))


def _nested(tree: Any, leaves: Iterator[Any]) -> Any:
    """As the model returned them. A dict stands for whatever names its parts."""
    if tree.is_leaf():
        return next(leaves)
    parts = [_nested(child, leaves) for child in tree.children()]
    keys = tree.context[1] if tree.type is defaultdict else getattr(tree.context, "_fields", tree.context)
    is_named = tree.type is namedtuple or issubclass(tree.type, dict)
    has_names = is_named and isinstance(keys, list | tuple) and len(keys) == len(parts)
    return dict(zip(keys, parts, strict=True)) if has_names else tuple(parts)


class _Inputs:
    """The exporter's graph holds only for the sizes that it was promised, so the program checks those."""

    def __init__(self) -> None:
        self.params: list[Var] = []
        self._values: list[Any] = []
        self._sizes: dict[Any, Any] = {}  # a number for each of sympy's expressions

    def added(self, name: str, example: Any) -> Any:
        if isinstance(example, torch.SymInt):
            self.params.append(var := Var(name, TensorType((), "int64"), span=current_scope().span))
            value = self._sizes.setdefault(example.node.expr, Number(tensor_of(var)))
        elif isinstance(example, torch.Tensor):
            if example.layout != torch.strided or example.is_nested:
                raise ModelError(f"the input `{name}` is sparse or nested, which is not supported")
            type = TensorType(tuple(map(self._size, example.shape)), name_of_dtype(example.dtype))
            self.params.append(var := Var(name, type, span=current_scope().span))
            value = Handle.of(x := tensor_of(var), example_of(x))
        else:
            value = example
        self._values.append(value)
        return value

    def _size(self, size: Any) -> Size:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        if (expression := size.node.expr) not in self._sizes:
            symbol = current_scope().new_dimension(str(expression) if expression.is_Symbol else "size")
            current_scope().symbols.add(symbol)
            self._sizes[expression] = number_of(symbol)
        return self._sizes[expression].as_size("size")

    def check(self, program: Any) -> None:
        for expression, number in self._sizes.items():
            if not expression.is_Symbol and expression.free_symbols <= set(self._sizes):
                require(
                    calculated("eq", number, evaluated(expression, self._sizes.get)), f"a size must be {expression}"
                )
            if bounds := program.range_constraints.get(expression):
                if bounds.lower > _SMALLEST_OPEN_SIZE:
                    require(
                        calculated("ge", number, int(bounds.lower)),
                        f"the size {expression} must be at least {bounds.lower}",
                    )
                if bounds.upper < ENDLESS - 1:
                    require(
                        calculated("le", number, int(bounds.upper)),
                        f"the size {expression} must be at most {bounds.upper}",
                    )
        if self._sizes and (guards := _guards_of(program)):
            by_cases(partial(self._run_guards, guards))

    def _run_guards(self, guards: Any) -> list[Any]:
        lent = partial(mapped, kind=Number, function=Symbols().stand_in)
        args = [
            _Shaped(lent(list(map(number_of, each.read().shape)))) if isinstance(each, Handle) else lent(each)
            for each in self._values
        ]
        try:
            guards(*args)
        except AssertionError as fault:
            raise RaisedError(f"the model was not exported for these sizes. {fault}") from None
        return []


def _guards_of(program: Any) -> Any:
    """A function that asserts what the exporter assumed of the sizes."""
    chosen = copy.copy(program)
    chosen._guards_code = [each for each in getattr(program, "_guards_code", ()) if not _OF_THE_LAYOUT.search(each)]
    return getattr(chosen.module(), "_guards_fn", None)


class _Shaped(NamedTuple):
    shape: list[Any]

    def size(self) -> list[Any]:
        return self.shape


def _needed(graph: Any) -> list[Any]:
    """An unsupported operator whose result nothing reads is no obstacle."""
    needed = set()
    for node in reversed(graph.nodes):
        schema = getattr(node.target, "_schema", None)
        if (
            schema is None
            or schema.is_mutable
            or not schema.returns
            or "norm" in schema.name
            or needed.intersection(node.users)
        ):
            needed.add(node)
    return [node for node in graph.nodes if node in needed]


def _run(module: Any, args: Sequence[Any]) -> Any:
    values = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))
    for node in _needed(module.graph):
        if node.op == "get_attr":
            values[node] = reduce(getattr, node.target.split("."), module)
        elif _name_of(node.target) in _ON_NUMBERS and (
            lost := found_in([values[each] for each in node.all_input_nodes], Lost)
        ):
            values[node] = lost[0]  # the exporter asserts things of strides that the model never asks for
        elif node.op != "placeholder":
            with reading(_name_of(node.target), place_in_program(node)):
                operands, named = mapped((node.args, node.kwargs), torch.fx.Node, lambda each: usable(values[each]))
                if node.op == "output":
                    return operands[0]
                if (key := getattr(node.target, "__name__", None)) in custom_converters.get({}):
                    values[node] = by_the_user(key, node, values.__getitem__, next(iter(operands), None))
                else:
                    values[node] = _applied(node, operands, named)
    return ()


def _name_of(target: Any) -> str:
    return target._schema.name if hasattr(target, "_schema") else getattr(target, "__name__", str(target))


def _applied(node: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = _name_of(node.target)
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*args, **kwargs)
    if name in _SPLITS and "val" in node.meta and not is_static(args[0].read()):
        return _split_into(len(node.meta["val"]), name.endswith("chunk"), *bound(node.target, args, kwargs).values())
    if isinstance(node.target, torch._ops.OpOverload):
        return call(node.target, args, kwargs, _was_a_view(node))
    if name not in _CALCULATIONS or found_in(args, Handle):
        raise UnsupportedError(name)
    return calculated(_CALCULATIONS[name], *args)


def _split_into(count: int, is_by_count: bool, x: Handle, given: Any, dim: int) -> Any:
    """The graph holds only for the number of pieces that the exporter saw."""
    if not isinstance(given, list):
        size = number_of(x.read().shape[dim])
        length = calculated("floordiv", calculated("add", size, given - 1), given) if is_by_count else given
        last = calculated("sub", size, calculated("mul", length, count - 1))
        is_last = calculated("__and__", calculated("le", last, length), count == 1 or calculated("gt", last, 0))
        require(is_last, f"the model was exported for sizes that give {count} pieces")
        given = [*[length] * (count - 1), last]
    return call(operator_named("split_with_sizes"), [x, given, dim])


def _was_a_view(node: Any) -> bool | None:
    """As the exporter saw it. A saved program has forgotten what shared memory, but not the strides."""
    result, operand, *_ = [each.meta.get("val") for each in (node, *node.all_input_nodes[:1])] + [None]
    if not isinstance(result, torch.Tensor) or not isinstance(operand, torch.Tensor):
        return None
    is_copied = _name_of(node.target) == "aten::contiguous" and str(result.stride()) != str(operand.stride())
    return True if shares_memory(result, operand) else False if is_copied else None


def _truth(value: Any) -> Any:
    return calculated("Bool", number_of(value.read()) if isinstance(value, Handle) else value)


def _item(items: Any, index: int) -> Any:
    if isinstance(items, Chain):
        raise ModelError("the number of results must be known before the run")
    return items[index]


def _power(base: Any, exponent: Any) -> Any:
    is_whole = "float64" not in map(dtype_of_number, (base, exponent)) and not (
        isinstance(exponent, int) and exponent < 0
    )
    return calculated("integer_power" if is_whole else "pow", base, exponent)


def _cond(condition: Any, then: Any, otherwise: Any, operands: Sequence[Any]) -> Any:
    return branched(_truth(condition), lambda: _run(then, operands), lambda: _run(otherwise, operands))


def _while(condition: Any, body: Any, start: Sequence[Any], others: Sequence[Any]) -> Any:
    def goes_on(state: Sequence[Any]) -> Any:
        return _truth(found_in([_run(condition, [*state, *others])], Handle | Number | bool)[0])

    return looped(ENDLESS, goes_on(start), start, lambda _, state: (goes_on(new := _run(body, [*state, *others])), new))


def _scan(body: Any, start: Sequence[Handle], inputs: Sequence[Handle], others: Sequence[Any]) -> Any:
    def step(*tensors: Tensor) -> list[Tensor]:
        with using(current_memory().new_child()):  # the exporter lets it change nothing
            return [each.read() for each in _run(body, [*map(Handle.of, tensors), *others])]

    outputs = len(body.graph.output_node().args[0]) - len(start)
    firsts, rows = ([each.read() for each in handles] for handles in (start, inputs))
    return list(map(Handle.of, scanned(firsts, rows, step, [0] * len(rows), [0] * outputs)))


def _with_autocast(device: str, dtype: Any, is_enabled: bool, caches: Any, body: Any, *args: Any) -> Any:
    if is_enabled and device == "cpu":
        raise UnsupportedError("torch.autocast")
    return _run(body, args)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "getitem": _item,
    "pow": _power,
    "pos": lambda number: number,
    "round": lambda number: calculated("Int", calculated("round", number)),
    "sym_ite": chosen,
    "sym_sum": lambda *numbers: reduce(partial(calculated, "add"), found_in(numbers, Number | int), 0),
    "cond": _cond,
    "while_loop": _while,
    "scan": _scan,
    "map_impl": lambda body, inputs, others: _scan(body, [], inputs, others),
    "wrap_with_set_grad_enabled": lambda is_enabled, body, *args: _run(body, args),
    "wrap_with_autocast": _with_autocast,
    "invoke_subgraph": lambda body, name, *args: _run(body, args),
    "aten::_assert_scalar": lambda condition, message: require(condition, message),
    "aten::_assert_async": lambda x, message="an assertion of the model fails": require(_truth(x), message),
    **dict.fromkeys(["aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size"], lambda *_, **__: None),
    **dict.fromkeys(["aten::sym_constrain_range", "aten::_print"], lambda *_, **__: None),
    **dict.fromkeys(["profiler::_record_function_enter_new", "profiler::_record_function_exit"], lambda *_: None),
}
