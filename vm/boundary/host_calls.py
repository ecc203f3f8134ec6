"""Call Python in the middle of a run. It gets copies of the arguments, and the program a copy of the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, Span, known_as
from ...ir.expr import APPLY
from ...ir.limits import deep_recursion, usual_recursion
from ...ir.operator import Operator
from ...ir.types import ANY, UNIT, FuncType, Type, TypeTooLargeError
from ..faults import out_of_memory
from ..values import PythonFunction
from .crossing import Crossing
from .tensor_arguments import MisfitError, misfit_text


def call_host(
    crossing: Crossing,
    function_for: Callable[[str | Operator], Callable[..., Any]],
    callee: str | Operator,
    places: Sequence[int],
    type: Type,
    span: Span | None,
) -> int:
    """The arguments are the words at `places`. Gives a new reference to the result."""
    name = f"`{callee}`"
    try:
        if callee == APPLY:
            given = known_as(PythonFunction, copies_of(crossing, places[:1], [ANY])[0])
            name, span = f"`{getattr(given.function, '__name__', given.function)}`", given.span or span
            function, signature, places = given.function, _settled_type(given, crossing), places[1:]
        else:
            function, signature = function_for(callee), FuncType((ANY,) * len(places), type)
        copies = copies_of(crossing, places, signature.params)
        with usual_recursion():
            result = function(*copies)
        if result is None:
            _require_unwritten(name, copies, copies_of(crossing, places, signature.params))
        crossing.asked_at = span
        with deep_recursion():
            return crossing.answer(() if result is None and signature.result is UNIT else result, signature.result)
    except (MisfitError, TypeTooLargeError) as misfit:
        raise ExecutionError(f"the result of {name}: {misfit_text(misfit, 'result')}", span) from None
    except MemoryError:
        raise ExecutionError(out_of_memory(), span) from None
    except ExecutionError as error:
        error.span = error.span or span
        raise


def copies_of(crossing: Crossing, places: Sequence[int], types: Sequence[Type]) -> list[Any]:
    copying = crossing.for_host_call()
    copies = [copying.receive(crossing.plans.of(type), place) for place, type in zip(places, types, strict=True)]
    copying.commit()
    return copies


def _settled_type(given: PythonFunction, crossing: Crossing) -> FuncType:
    """Only the call that it was given to can still fill the holes."""
    type = known_as(FuncType, given.solver.resolve(given.type))
    if type.variables and given.solver is not crossing.solver:
        raise ExecutionError(f"the type of a function of Python, {type}, is not fully known")
    return type


def _require_unwritten(name: str, copies: Sequence[Any], originals: Sequence[Any]) -> None:
    """A function that returns nothing may mean to write to its arguments, and the program would not see that."""
    for copy, original in zip(copies, originals, strict=True):
        if isinstance(copy, np.ndarray) and copy.tobytes() != original.tobytes():
            advice = "return the new tensor, or call the function with R.call_dps_packed"
            raise ExecutionError(f"{name} writes to an argument, which is not supported", help=advice)
