"""Call a function of a loaded module. It becomes part of the program, with all that it uses."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyrsistent import pvector

from ....base.errors import CompileError, ExecutionError
from ....ir import expr
from ....ir.dtypes import FLOATS
from ....ir.equality import structurally_equal
from ....ir.expr import Expr, Function, Global
from ....ir.module import Module
from ....ir.traversal import data_types_used, map_nodes, used_by, with_names
from ....ir.types import DataType, Hole, TensorType, TupleType, Type, substitute
from ....passes.idioms.find_idioms import find_idioms
from ....passes.lowering.specialise import sharpened, specialise, with_parameter_types
from ....passes.machinery.dedup import fresh_copy
from ....passes.pipeline import run_passes
from ....passes.requested.relax_to_relay import relax_to_relay
from ....passes.type_rules.kernel_calls import overwritten_kinds
from ....passes.type_rules.unification import MismatchError, Solver
from ..calls import call
from ..kinds import Opaque
from ..numbers import equal, is_number, is_python_number, require
from ..operations import is_array, type_name
from ..records import as_tuple
from ..scopes import apply, emit, fields_of, here, packed, refusal, type_of, within
from ..table import converts
from ..values import Value, class_of, each, kind_of, of_open_size
from .arrays import new_array, rank_of, sizes_of, tensor_of


class Model:
    """A function of a module. Without the module, it was saved and has only its machine code."""

    def __init__(self, module: Module | None, name: str) -> None:
        self.module, self.name = module, name


@converts(takes_unions=True)
def call_model(model: Model, /, *args: Any, **named: Any) -> Any:
    if model.module is None:
        raise refusal("a saved executable cannot be called from compiled code", "load and compile the model itself")
    function = model.module.functions[model.name]
    names = [param.name for param in function.params]
    if len(args) + len(named) != len(names) or set(named) != set(names[len(args) :]):
        raise refusal(f"@{model.name} takes the arguments ({', '.join(names)})")
    values = [*args, *[named[name] for name in names[len(args) :]]]
    return each(partial(_called, model.module, model.name), *values)


def _called(module: Module, name: str, *values: Any) -> Any:
    params = module.functions[name].params
    atoms = [
        _argument(value, param.type, f"parameter `{param.name}` of @{name}")
        for value, param in zip(values, params, strict=True)
    ]
    types = tuple([sharpened(param.type, type_of(atom)) for param, atom in zip(params, atoms, strict=True)])
    program = here().program
    own, function = program.once((Model, id(module), name, types), partial(_joined, module, name, types))
    solver, holes = Solver(), {variable: Hole() for variable in function.type_params}
    *wanted, result = [substitute(part, holes) for part in function.type.parts]
    for type, atom, param in zip(wanted, atoms, params, strict=True):
        try:
            solver.unify(type, type_of(atom))
        except MismatchError:
            raise refusal(f"parameter `{param.name}` of @{name} must be {type}, but it is {type_of(atom)}") from None
    return _result(emit(expr.Call, Global(own), pvector(atoms), type=solver.settled(result)), _made_fields(function))


def _argument(value: Any, type: Any, subject: str) -> Expr:
    """It is taken as a call from Python would take it."""
    if isinstance(kind_of(value), Opaque):
        return value.atom
    if isinstance(value := as_tuple(value), tuple) and isinstance(type, TupleType):
        if len(value) != len(type.fields):
            raise refusal(f"{subject} must be {type}, but it has {len(value)} items")
        return packed([_argument(*pair, subject) for pair in zip(value, type.fields, strict=True)])
    dtype, is_literal = getattr(type, "dtype", None), is_python_number(value) or class_of(value) is list
    if not (is_array(value) or is_number(value) or (is_literal and dtype)):
        raise refusal(
            f"{subject} cannot be given a `{type_name(value)}` in compiled code", "pass arrays, numbers and tuples"
        )
    array = call(np.asarray, value, dtype) if class_of(value) is list else value
    if is_python_number(value):
        dtype = dtype or {int: "int32", float: "float32", bool: "bool"}[class_of(value)]
        if (class_of(value) is bool) != (dtype == "bool") or (class_of(value) is float and dtype not in FLOATS):
            raise refusal(f"{subject} must be {type}, but it is a Python {type_name(value)}")
    tensor = tensor_of(array, dtype if is_literal else None)
    if not isinstance(type, TensorType) or rank_of(array) != len(type.shape) or type_of(tensor).dtype != type.dtype:
        return tensor
    for axis, (size, wanted) in enumerate(zip(sizes_of(array), type.shape, strict=True)):
        if isinstance(wanted, int):
            require(
                equal(size, wanted),
                ExecutionError,
                f"{subject} must be {type}, but axis {axis} has the size {{}}",
                size,
            )
    return tensor


def _made_fields(function: Function) -> set[int]:
    """Those of the result that an operator has made for it, and that can so be no argument."""
    values = {binding.var: binding.value for binding in function.body.bindings}

    def value_of(atom: Expr) -> Expr:
        while isinstance(atom, expr.Var) and atom in values:
            atom = values[atom]
        return atom

    whole = value_of(function.body.result)
    fields = [value_of(field) for field in whole.fields] if isinstance(whole, expr.Tuple) else [whole]
    results = {at: x.operator for at, x in enumerate(fields) if isinstance(x, expr.Apply) and fields.count(x) == 1}
    return {at for at, operator in results.items() if not (operator.is_identity or operator.keeps_order)}


def _result(atom: Any, made: Collection[int] = ()) -> Any:
    if isinstance(atom.type, TensorType):
        return new_array(of_open_size(atom if 0 in made or not atom.type.shape else apply("copy", atom)))
    if not isinstance(atom.type, TupleType):
        return Value(Opaque(atom.type), (atom,))
    fields = []
    for at, field in enumerate(fields_of(atom)):
        with within(at):
            fields.append(_result(field, [0] if at in made and isinstance(field.type, TensorType) else []))
    return tuple(fields)


# Joining a module to the program


def _joined(module: Module, name: str, types: Sequence[Type]) -> tuple[str, Function]:
    """The function's name in the program, and the function."""
    program, module = here().program, used_by([name], module)
    if module.is_relax:
        module = _in_relay(module, name, types)
    names = {old: program.function_names.fresh(old) for old in sorted([*module.functions, *module.kernels])}
    constructors = _shared_constructors(module)

    def renamed(node: Any) -> Any:
        return replace(node, constructor=constructors[node.constructor])

    module = with_names(module, names).map_functions(
        lambda function: map_nodes(fresh_copy(function), (expr.Construct, expr.ConstructorPattern), renamed)
    )
    entry = module.functions[names[name]]  # in the place of its call, what the caller does not read is not computed
    module = module.with_functions({names[name]: replace(entry, attrs=entry.attrs.set(expr.INLINE, 1))})
    joined = program.joined.with_functions(module.functions)
    program.joined = replace(joined, kernels=joined.kernels.update(module.kernels))
    return names[name], program.joined.functions[names[name]]


def _in_relay(module: Module, name: str, types: Sequence[Type]) -> Module:
    if tuple(types) != (function := module.functions[name]).type.params:
        module = module.with_functions({name: with_parameter_types(fresh_copy(function), types)})
    if overwritten_kinds(module):
        raise refusal(f"@{name} has kernels that overwrite their operands, so compiled code cannot call it")
    if not _is_of_tensors((module := run_passes(module, [specialise, find_idioms])).functions[name].result_type):
        raise refusal(f"compiled code cannot call @{name}, whose result is {module.functions[name].result_type}")
    try:
        return relax_to_relay(used_by([name], module), keeps_kernels=True)
    except CompileError as error:
        raise refusal(f"compiled code cannot call @{name}: at {error.span}, {error.message}") from None


def _is_of_tensors(type: Type) -> bool:
    return isinstance(type, TensorType | DataType) or (
        isinstance(type, TupleType) and all(map(_is_of_tensors, type.fields))
    )


def _shared_constructors(module: Module) -> dict[Any, Any]:
    """A data type that the program has already serves for both, if it is the same."""
    program, found = here().program, {}
    for name in data_types_used(module.functions.values(), (), module.types):
        theirs = module.types[name]
        if name not in program.joined.types and program.type_names.fresh(name) == name:
            program.joined = replace(program.joined, types=program.joined.types.set(name, theirs))
        if name not in program.joined.types or not structurally_equal(ours := program.joined.types[name], theirs):
            raise refusal(f"the model's type `{name}` has the name of another in this program", "rename one of them")
        found.update(zip(theirs.constructors, ours.constructors, strict=True))
    return found
