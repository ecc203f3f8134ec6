"""Run bytecode while each call of a kernel is checked against NumPy on the same operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import Error, ExecutionError
from ...ir.loop_builder import OperatorError
from ...ir.loops import Buffer
from ...ir.module import EMPTY_RELAX
from ...ir.operator import Operator
from ...kernels.lowering import Literal, Recipe, Result
from ...kernels.prim_funcs.interpreter import KernelError, new_buffer, run_kernel
from ...kernels.user import Passing, UserRecipe
from ...ops.application import evaluate, map_tensors, tensors_of
from ..bytecode import instructions as op
from ..executors.interpreter import BytecodeExecutor, Interpretation
from .differences import Difference, difference_of_outcomes, difference_of_values
from .report import Culprit, Stage

_Apply = Callable[[Operator, list[Any]], Any]


class WrongKernelError(Exception):
    def __init__(self, culprit: Culprit) -> None:
        self.culprit = culprit


class _Checking(Interpretation):
    _executor: KernelChecker

    def _call_kernel(self, call: op.CallKernel, registers: list[Any]) -> None:
        recipe, args = self._program.kernels[call.kernel], [self.array_in(registers[arg]) for arg in call.args]
        written = _overwritten(recipe, args)
        expected = self._expected(recipe, call, args)
        try:
            super()._call_kernel(call, registers)
            actual = (*[self.array_in(registers[dst]) for dst in call.dsts], *written)
        except ExecutionError as error:
            actual = error
        if (found := difference_of_outcomes(expected, actual)) and (
            culprit := self._culprit(call, args, actual, found)
        ):
            raise WrongKernelError(culprit)
        if isinstance(actual, ExecutionError):
            raise actual
        if not (found or self._executor.suspect) and (found := difference_of_values(expected, actual, least_scale=0)):
            self._executor.suspect = self._blamed(call, recipe.name, _last_origin(recipe), found)
        for array, right in zip(actual, expected, strict=True):
            if array.flags.writeable:
                array[...] = right

    def _expected(self, recipe: Recipe | UserRecipe, call: op.CallKernel, args: list[np.ndarray]) -> Any:
        try:
            return _of_user_kernel(recipe, args) if isinstance(recipe, UserRecipe) else _outputs(recipe, args, evaluate)
        except KernelError as error:
            return self._fault(error.message, call.site + error.origin)

    def _culprit(self, call: op.CallKernel, args: list[np.ndarray], actual: Any, found: Difference) -> Culprit | None:
        """Each operator of a fused kernel is tried alone. None if they only make much of each other's rounding."""
        recipe = self._program.kernels[call.kernel]
        whole = self._blamed(call, recipe.name, _last_origin(recipe), found)
        if isinstance(recipe, UserRecipe) or len(recipe.steps) == 1:
            return whole
        wrong: list[Difference | None] = []
        unchecked = BytecodeExecutor(EMPTY_RELAX, [])

        def alone(operator: Operator, operands: list[Any]) -> Any:
            result = unchecked.apply_open(operator, *operands)
            wrong.append(difference_of_values(evaluate(operator, operands), result))
            return result

        try:
            stepwise = _outputs(recipe, args, alone)
        except (Error, KernelError):
            stepwise = None
        for origin, difference in enumerate(wrong):
            if difference:
                return self._blamed(call, recipe.steps[origin].operator.name, origin, difference)
        return whole if stepwise is None or found.path is None or difference_of_values(stepwise, actual) else None

    def _blamed(self, call: op.CallKernel, name: str, origin: int, found: Difference) -> Culprit:
        if len(call.dsts) == 1 and found.path and found.path.startswith(".0"):
            found = found._replace(path=found.path.removeprefix(".0"))
        return Culprit(Stage.KERNEL, name, self._program.sites[call.site + origin], found)


class KernelChecker(BytecodeExecutor):
    """The run goes on with NumPy's results, so no rounding is carried from one kernel to the next."""

    interpretation = _Checking
    suspect: Culprit | None = None  # the first kernel that is wrong only in numbers too small to tell


def _last_origin(recipe: Recipe | UserRecipe) -> int:
    return len(recipe.steps) - 1 if isinstance(recipe, Recipe) else 0


def _outputs(recipe: Recipe, args: Sequence[np.ndarray], apply: _Apply) -> tuple[np.ndarray, ...]:
    results: list[tuple[np.ndarray, ...]] = []

    def value(operand: int | Literal | Result) -> np.ndarray:
        if isinstance(operand, Literal):
            return np.frombuffer(operand.content, operand.dtype).reshape(())
        return args[operand] if isinstance(operand, int) else results[operand.step][operand.index]

    for origin, step in enumerate(recipe.steps):
        try:
            results.append(tensors_of(apply(step.operator, [map_tensors(each, value) for each in step.operands])))
        except OperatorError as error:
            raise KernelError(str(error), origin) from None
    return tuple(array.copy() for array in ([*map(value, recipe.outputs)] or results[-1]))


def _by_parameter(recipe: UserRecipe, args: Sequence[np.ndarray]) -> list[Any]:
    """A new buffer is given as its sizes."""
    rest = iter(args)
    return [
        [int(next(rest)) for _ in param.shape] if isinstance(param, Buffer) and passing is Passing.NEW else next(rest)
        for param, passing in zip(recipe.kernel.params, recipe.passing, strict=True)
    ]


def _passed(recipe: UserRecipe, values: Sequence[Any], wanted: Passing) -> list[Any]:
    return [value for value, passing in zip(values, recipe.passing, strict=True) if passing is wanted]


def _overwritten(recipe: Recipe | UserRecipe, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    if isinstance(recipe, Recipe):
        return [args[recipe.updated or 0]] if recipe.overwrites else []
    return _passed(recipe, _by_parameter(recipe, args), Passing.OVERWRITTEN)


def _of_user_kernel(recipe: UserRecipe, args: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The new buffers, and then copies of the overwritten ones. An array that is given twice stays one."""
    copies = {id(array): array.copy() for array in args}
    values = [
        new_buffer(given, param.dtype) if isinstance(given, list) else copies[id(given)]
        for param, given in zip(recipe.kernel.params, _by_parameter(recipe, args), strict=True)
    ]
    run_kernel(recipe.kernel, values)
    return *_passed(recipe, values, Passing.NEW), *_passed(recipe, values, Passing.OVERWRITTEN)
