"""The forms that a module takes on its way down, and how a pass declares those that it needs and leaves."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import Enum
from typing import TypeVar

from ...base.classes import dataclass
from ...ir.module import Module

Pass = Callable[[Module], Module]
_Declared = TypeVar("_Declared", bound=Callable[..., Module])


class Form(Enum):
    """`passes/verification.py` checks each."""

    NAMED = "every operand is an atom"
    BOUND_ONCE = "no variable is bound twice"
    WELL_FORMED = "every name is in scope"
    TYPED = "every variable has the type of its value"
    EXPLICIT = "no type has a symbol, and no dataflow block is left"
    UNFUSED = "no function is `Primitive`"
    FLAT_MATCHES = "every pattern is one constructor over variables, or `_`"
    CLOSED = "every local function only calls a global"


CHECKED = (Form.WELL_FORMED, Form.TYPED)  # as `load` leaves a module
LOWERED = (*CHECKED, Form.EXPLICIT)  # as `debug` runs it


@dataclass(frozen=True)
class Contract:
    """Every form that holds before the pass holds after it too, but for those that it `ends`."""

    needs: Collection[Form] = ()
    leaves: Collection[Form] = ()
    ends: Collection[Form] = ()

    def after(self, held: set[Form]) -> set[Form]:
        return held.union(self.needs, self.leaves).difference(self.ends)


def compiler_pass(
    needs: Collection[Form] = (), leaves: Collection[Form] = (), ends: Collection[Form] = ()
) -> Callable[[_Declared], _Declared]:
    def declare(step: _Declared) -> _Declared:
        vars(step)["contract"] = Contract(needs, leaves, ends)
        return step

    return declare


def contract_of(step: Pass) -> Contract:
    """A step that declares nothing must leave a module that `load` would accept, and promises no more."""
    return getattr(step, "contract", Contract(leaves=CHECKED, ends=set(Form).difference(CHECKED)))
