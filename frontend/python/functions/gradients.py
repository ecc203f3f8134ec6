"""Call the gradient of a function. The reader writes a stand-in, which the pass replaces after the last round."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from pyrsistent import pvector

from ....base.errors import CompileError, Span, counted, known_as
from ....base.ordering import dependencies_first
from ....ir import expr
from ....ir.dtypes import FLOATS
from ....ir.expr import Global
from ....ir.module import Module
from ....ir.traversal import reachable
from ....ir.types import TupleType
from ....passes.gradients.entries import with_gradient
from ....passes.gradients.requests import NO_PAIR, SUM_IT, Request
from ....passes.pipeline import CHECKING, run_passes
from ..calls import Closure, Instance, active, bound, call, instance_and_arguments
from ..kinds import Array, Number, Record, general
from ..lists import stored
from ..numbers import is_number
from ..operations import is_array, type_name
from ..program import kinds_within
from ..records import as_tuple
from ..scopes import UnreachableError, apply, bundled_type, emit, fields_of, here, packed, refusal, unbundled
from ..sources import library_definition
from ..table import converts, function_for
from ..values import Parts, Value, atoms_of, finish, kind_of, value_in
from .arrays import new_array, rank_of, tensor_of

_MAX_ORDER = 6


class _Wanted(NamedTuple):
    """The arguments of `with_gradient`, and where the call stands."""

    name: str
    params: tuple[int, ...]
    results: tuple[tuple[int, ...], ...]
    span: Span


@converts(takes_unions=True)
def gradient_of(function: Any, request: Request, /, *args: Any, **named: Any) -> Any:
    try:
        positions = [at + request.takes_weights for at in request.positions_among(len(args) - request.takes_weights)]
    except CompileError as error:
        raise refusal(error.message) from None
    args = tuple([_as_variable(arg, at) if at in positions else arg for at, arg in enumerate(args)])
    loss = function_for(object, "loss")
    order = sum(bool(each.closure) and each.closure.function is loss for each in active())
    if order >= _MAX_ORDER:
        raise refusal(f"gradients are nested more than {_MAX_ORDER} deep")
    closure = Closure(library_definition(loss), loss, f"#{order}")  # or an inner one would count as a recursive call
    values = bound(closure.definition, (function, request, tuple(named), tuple(named.values()), *args), {}, ())
    instance, atoms = instance_and_arguments(closure, values)
    if instance.result.kind is None:
        emit(expr.Call, Global(instance.name), pvector(atoms), type=bundled_type([]))
        raise UnreachableError
    (value, aux), gradients = _called(instance, atoms, sorted(set(positions)))
    chosen = tuple([_unshared(gradients[at]) for at in positions])
    return request.arranged((value, aux) if request.has_aux else value, aux, chosen)


def _as_variable(arg: Any, position: int) -> Any:
    """A constant would have no atom to take the gradient of."""
    kind = general(kind_of(arg := stored(arg)), for_the_heap=True)
    numbers = [each for each in kinds_within([kind]) if isinstance(each, Number | Array)]
    if numbers and not any(each.dtype in FLOATS for each in numbers) and not here().is_stale:
        advice = "pass floats, or name another argument in `argnums`"
        raise refusal(f"argument {position} holds no floats, so it has no gradient", advice)
    return value_in(kind, iter(atoms_of(arg, kind)))


def _called(instance: Instance, atoms: Sequence[Any], positions: Sequence[int]) -> tuple[Any, dict[int, Any]]:
    """Its result, and the gradients by the positions of the arguments."""
    *others, kinds = [slot.kind for slot in instance.params.values()]
    starts = list(accumulate([len(each.types()) for each in kinds.items], initial=sum(len(x.types()) for x in others)))
    params = tuple([at for position in positions for at in range(starts[position], starts[position + 1])])
    result, types = instance.result.kind, [atom.type for atom in atoms]
    count = len(result.types())
    paths = ((),) if count == 1 else tuple([(at,) for at in range(len(result.items[0].types()))])
    wanted = _Wanted(instance.name, params, paths, here().span)

    def write_stand_in(_: Any, *given: expr.Var) -> None:
        value = emit(expr.Call, Global(instance.name), pvector(given), type=bundled_type(result.types()))
        finish([packed([value, packed([given[at] for at in params])])])

    whole = TupleType((bundled_type(result.types()), TupleType(tuple([types[at] for at in params]))))
    made = here().program.helper(wanted[:3], "gradient", types, whole, write_stand_in)(*atoms)
    stand_in = known_as(Global, known_as(expr.Call, here().scope.bindings[-1].value).callee)
    here().made.setdefault(_Wanted, {})[stand_in.name] = wanted
    value, gradients = fields_of(made)
    found = iter(fields_of(gradients))
    return value_in(result, iter(unbundled(value, count))), {at: value_in(kinds.items[at], found) for at in positions}


def _unshared(gradient: Any) -> Any:
    """A record that can change knows which argument it is, and its gradient must not be taken for that."""
    may_change = any(isinstance(each, Record) and each.of.written for each in kinds_within([kind_of(gradient)]))
    return call(function_for(object, "renewed"), gradient) if may_change else gradient


def with_gradients(module: Module) -> Module:
    """In the place of the stand-ins of this round."""
    wanted: dict[str, _Wanted] = here().made.get(_Wanted, {})
    inner = {name: wanted.keys() & reachable([each.name], module.functions) for name, each in wanted.items()}
    for name in dependencies_first(sorted(wanted), {name: sorted(found) for name, found in inner.items()}):
        function, params, results, span = wanted[name]
        if name in inner[name]:
            raise CompileError("this gradient leads back to itself, so its order has no limit", span)
        module = with_gradient(run_passes(module, CHECKING), function, name, params, results)
    return module


@converts(takes_unions=True)
def with_keywords(function: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Parts:
    return Parts(partial, (function, (), names, values))


@converts()
def as_loss(value: Any) -> Any:
    """A constant, such as the 0 of an empty sum, may be an int."""
    if not (is_array(value) or is_number(value)) or rank_of(value):
        what = f"an array with {counted(rank_of(value), 'dimension')}" if is_array(value) else f"a `{type_name(value)}`"
        raise refusal(f"a gradient is that of one float, but the function gives {what}", SUM_IT)
    return value


@converts()
def as_pair(value: Any) -> Any:
    if not isinstance(pair := as_tuple(value), tuple) or len(pair) != 2:
        raise refusal(f"{NO_PAIR}, but it gives a `{type_name(value)}`")
    return tuple(pair)


@converts()
def stopped_number(value: Any) -> Any:
    if not isinstance(value, Value):
        return value
    tensor = apply("stop_gradient", tensor_of(value))
    return new_array(tensor) if is_array(value) else Value(value.kind, (tensor,))
