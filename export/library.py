"""The functions with which a script loops and recurses on a bounded C stack. A script keeps those that it calls.

TVM has no loops and no tail calls. It also frees a value by recursing into its fields, from the first to the last.

A *step* is `(True, what to call next)` or `(False, the result)`. `run_until_done` takes 1, 2, 4, ... steps at a time,
so its depth is the logarithm of their number.

A *cell* is `(head, body, depth, anchor)`, where the body holds the cells below. The anchor is the nearest of those
whose depth is a multiple of 1,024. Freeing the body stops there, as the anchor is still held, and goes on once the
stack has unwound. So a chain of n cells is freed at a depth of about n / 1,024.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import lru_cache

from pyrsistent import pvector

from ..base.errors import Source
from ..base.names import NameSupply
from ..frontend.relax.reader import parse_relax
from ..ir.expr import Call, Expr, Global
from ..ir.module import Module
from ..ir.types import ANY, BOOL, TupleType
from ..vm.faults import TOO_DEEP

STEP = TupleType((BOOL, ANY))
MAX_FRAMES = 1 << 19  # more than `debug` has, and few enough for an endless recursion to fail before memory runs out

_TEXT = f"""
Step = R.Tuple(R.Tensor((), "bool"), R.Any)

@I.ir_module
class Module:
    @R.function(private=True, pure=False)
    def run_steps(step: Step) -> R.Any:
        return Module.run_until_done(step, R.make_closure(Module.one_step, ()))

    @R.function(private=True, pure=False)
    def run_until_done(step: Step, take_steps: R.Any) -> R.Any:
        if step[0]:
            later = R.match_cast(R.invoke_closure(take_steps, (step,), ty_args=R.Any()), Step)
            result = Module.run_until_done(later, R.make_closure(Module.twice, (take_steps,)))
        else:
            result = step[1]
        return result

    @R.function(private=True, pure=False)
    def one_step(step: Step) -> R.Any:
        return R.invoke_closure(step[1], (), ty_args=R.Any())

    @R.function(private=True, pure=False)
    def twice(step: Step, take_steps: R.Any) -> R.Any:
        halfway = R.match_cast(R.invoke_closure(take_steps, (step,), ty_args=R.Any()), Step)
        if halfway[0]:
            later = R.invoke_closure(take_steps, (halfway,), ty_args=R.Any())
        else:
            later = halfway
        return later

    @R.function(private=True)
    def first_cell(head: R.Any, body: R.Any) -> R.Any:
        cell = R.match_cast((head, body, R.shape([0]), R.tuple()), R.Any)
        return cell

    @R.function(private=True)
    def cell_above(head: R.Any, body: R.Any, below: R.Any) -> R.Any:
        depth = T.int64()
        parts = R.match_cast(below, R.Tuple(R.Any, R.Any, R.Shape([depth]), R.Any))
        if R.prim_value(depth % 1024 == 0):
            anchor = below
        else:
            anchor = parts[3]
        cell = R.match_cast((head, body, R.shape([depth + 1]), anchor), R.Any)
        return cell

    @R.function(private=True)
    def deeper_cell(left: R.Any, right: R.Any) -> R.Any:
        left_depth, right_depth = T.int64(), T.int64()
        left_parts = R.match_cast(left, R.Tuple(R.Any, R.Any, R.Shape([left_depth]), R.Any))
        right_parts = R.match_cast(right, R.Tuple(R.Any, R.Any, R.Shape([right_depth]), R.Any))
        if R.prim_value(left_depth < right_depth):
            deeper = right
        else:
            deeper = left
        return deeper

    @R.function(private=True)
    def new_stack() -> R.Any:
        return Module.first_cell(R.make_closure(Module.last_step, ()), R.tuple())

    @R.function(private=True)
    def last_step(stack: R.Any, result: R.Any) -> Step:
        return (R.const(False), result)

    @T.prim_func(private=True, s_tir=True)
    def require_room(depth: T.int64, fits: T.Buffer((), "bool")):
        assert depth < {MAX_FRAMES}, "{TOO_DEEP}"
        fits[()] = T.bool(True)

    @R.function(private=True)
    def push_frame(stack: R.Any, resume: R.Any) -> R.Any:
        depth = T.int64()
        top = R.match_cast(stack, R.Tuple(R.Any, R.Any, R.Shape([depth]), R.Any))
        fits = R.call_tir(Module.require_room, (R.prim_value(depth),), R.Tensor((), "bool"))
        return Module.cell_above(resume, stack, stack)

    @R.function(private=True, pure=False)
    def pop_frame(stack: R.Any, result: R.Any) -> R.Any:
        top = R.match_cast(stack, R.Tuple(R.Any, R.Any, R.Any, R.Any))
        return R.invoke_closure(top[0], (top[1], result), ty_args=R.Any())
"""


class Library:
    """Under names that are free in a module."""

    def __init__(self, module: Module) -> None:
        names = NameSupply([*module.functions, *module.kernels])
        self.names = {name: names.fresh(name) for name in re.findall(r"def (\w+)", _TEXT)}

    def __getitem__(self, name: str) -> Global:
        return Global(self.names[name])

    def call(self, name: str, *args: Expr) -> Call:
        return Call(self[name], pvector(args))

    def added_to(self, module: Module) -> Module:
        own = _parsed(re.sub(r"(def |Module\.)(\w+)", lambda found: found[1] + self.names[found[2]], _TEXT))
        return replace(module.with_functions(own.functions), kernels=module.kernels.update(own.kernels))


@lru_cache(maxsize=4)
def _parsed(text: str) -> Module:
    return parse_relax(Source("<export>", text, is_library=True))
