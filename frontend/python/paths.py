"""The paths through statements, how they meet again, and how a loop becomes a function that calls itself."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from pyrsistent import pvector

from ...ir import expr
from ...ir.expr import Binding, Function, Var
from ...ir.types import FuncType
from .kinds import UNBOUND, general
from .lists import stored
from .scopes import Scope, UnreachableError, emit, here, within
from .values import End, Meeting, atoms_of, cases, entering, finish, kind_of, merged, value_in, variables
from .variables import Environment, present_value, whole_value


class Exit(enum.Enum):
    NEXT = "to the next statement"
    CONTINUE = "continue"
    BREAK = "break"
    END = "out of a loop whose items or condition have ended"
    RETURN = "return"


class Path(NamedTuple):
    scope: Scope
    env: Environment
    exit: Exit
    result: Any = None


Live = Mapping[Exit, Collection[str]]  # the variables that are needed after each way to leave


def _carried(env: Environment, name: str) -> Any:
    """A parameter of the library may still be a list that was written out."""
    with within(name):
        return stored(present_value(env.get(name, UNBOUND)))


def _ends(paths: Sequence[Path], names: Collection[str], live: Live) -> list[End]:
    def needed(path: Path) -> dict[Hashable, Any]:
        here().scope = path.scope
        own = {name: _carried(path.env, name) for name in names if name in live.get(path.exit, ())}
        return {Exit: path.exit, **own, **({"": path.result} if path.exit is Exit.RETURN else {})}

    return [End(path.scope, needed(path)) for path in paths]


def _by_exit(values: Mapping[Hashable, Any], before: Environment) -> list[Path]:
    env = before | {name: value for name, value in values.items() if isinstance(name, str) and name}
    return [Path(arm, dict(env), exit, values.get("")) for arm, exit in cases(values[Exit])]


def rejoined(root: Scope, before: Environment, paths: Sequence[Path], live: Live) -> list[Path]:
    """One path for each way in which these leave. They forked in `root`, where the variables were `before`."""
    names = {
        name
        for path in paths
        for name, held in path.env.items()
        if whole_value(held) is not whole_value(before.get(name, UNBOUND))
    }
    unchanged = {name: held for name, held in before.items() if name not in names}
    return _by_exit(merged(root, _ends(paths, sorted(names), live)), unchanged)


def loop(
    env: Environment,
    assigned: Collection[str],
    live: Live,
    read_round: Callable[[Environment], list[Path]],
    advanced: Callable[[Environment], Environment],
) -> list[Path]:
    """The paths that leave it. `advanced` gives the variables for the next round."""
    reading, outer = here(), here().scope
    slots = {name: reading.program.slot((reading.site, name)) for name in sorted(assigned) if name in live[Exit.NEXT]}

    def state(env: Environment) -> dict[str, Any]:
        values = {name: _carried(env, name) for name in slots}
        for name, value in values.items():
            slots[name].widen(general(kind_of(value)))
        return values

    first, kinds = state(env), {name: slot.kind for name, slot in slots.items()}
    args = [atom for name, value in first.items() for atom in atoms_of(value, kinds[name])]
    outer, params = reading.scope, {name: variables(kind, name.strip("#.")) for name, kind in kinds.items()}
    invariant = {name: held for name, held in env.items() if name not in assigned}
    paths: list[Path] = []
    with entering(body := Scope(outer)):
        paths = read_round(invariant | {name: value_in(kinds[name], iter(params[name])) for name in kinds})
    leaving = [path for path in paths if path.exit not in (Exit.NEXT, Exit.CONTINUE)]
    meeting = Meeting(_ends(leaving, sorted(assigned), live))
    own = pvector([var for each in params.values() for var in each])
    itself = Var("loop", FuncType(tuple(var.type for var in own), meeting.type), span=reading.span)
    for path in paths:
        with entering(path.scope):
            if path.exit in (Exit.NEXT, Exit.CONTINUE):
                atoms = [
                    atom for name, value in state(advanced(path.env)).items() for atom in atoms_of(value, kinds[name])
                ]
                finish([emit(expr.Call, itself, pvector(atoms), type=meeting.type)])
    reading.scope, function = outer, Function(own, body.block(meeting.type), meeting.type, span=reading.span)
    whole = Var("", meeting.type)  # without a span, since this call is none of the user's
    outer.bindings += [Binding(itself, function, span=reading.span), Binding(whole, expr.Call(itself, pvector(args)))]
    if not leaving:
        raise UnreachableError
    return _by_exit(meeting.values_in(whole), invariant)
