"""Compute an operator that changes nothing: by its converter, by PyTorch itself on constants, or from its parts."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any

from ...ir.symbolic import Symbolic
from ..writing.choices import by_cases
from ..writing.scope import ModelError
from ..writing.tensors import Tensor
from ..writing.values import TensorList
from .converters import Arguments, bound, called, converted
from .library import RaisedError, UnsupportedError, first_line, operator_named, torch
from .numbers import CALCULATIONS, Number, as_tensor, calculated, number_of, require
from .payloads import Complex, Payload, constant_payload, found_in, mapped, real_tensor

# Decompositions write in place, so they stand above this module, though converters reach them through it.
from_parts: ContextVar[Callable[[Any, Arguments], Any]] = ContextVar("from_parts")
_LEAVES = Tensor | TensorList | Number | int | float


def computed(operator: Any, arguments: Arguments) -> Any:
    for way in (converted if _has_tensors(operator) else _on_numbers, _on_constants):
        if (result := way(operator, arguments)) is not NotImplemented:
            return result
    return from_parts.get()(operator, arguments)


def in_each_case(operator: Any, arguments: Arguments) -> Any:
    """`computed` for each rank that the operands may have, and for each answer to what it asks about the run."""
    results, missing = [], []

    def write() -> list[Any]:
        try:
            results.append(computed(operator, mapped(arguments, Tensor, Tensor.ranked)))
        except UnsupportedError as fault:  # a refusal, even if only some runs would need it
            missing.append(fault)
            raise
        leaves: list[Any] = []
        _with_leaves(results[-1], lambda leaf: leaves.append(leaf) or leaf)
        return leaves

    leaves = iter(by_cases(write))
    if missing:
        raise missing[0]
    if len(results) == 1:
        return results[0]
    if len({repr(mapped(each, _LEAVES | Complex, lambda leaf: type(leaf) is Complex)) for each in results}) > 1:
        raise ModelError("the number of its results depends on the run")
    return _with_leaves(results[0], lambda _: next(leaves))


def _with_leaves(result: Any, replace: Callable[[Any], Any]) -> Any:
    def replaced(value: Any) -> Any:
        if isinstance(value, Complex):
            return value.map(replace)
        return replace(value) if isinstance(value, Tensor | TensorList) else number_of(replace(as_tensor(value)))

    return mapped(result, _LEAVES | Complex, replaced)


def aten(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """For a converter that builds on another operator."""
    operator = operator_named(name)
    return computed(operator, mapped(bound(operator, args, kwargs), Symbolic, number_of))


def is_random(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags


@cache
def _has_tensors(operator: Any) -> bool:
    return any("Tensor" in str(each.type) for each in [*operator._schema.arguments, *operator._schema.returns])


def _on_numbers(operator: Any, arguments: Arguments) -> Any:
    name, numbers = operator._schema.name.partition("::")[2], list(arguments.values())
    name = "integer_power" if operator._overloadname == "int_to_int" else name
    if name not in CALCULATIONS or not found_in(numbers, Number) or (name == "log" and len(numbers) > 1):
        return NotImplemented
    if name in ("div", "floordiv", "remainder"):
        require(calculated("ne", numbers[1], 0), "division by zero")
    return calculated(name, *numbers)


def _on_constants(operator: Any, arguments: Arguments) -> Any:
    """Only PyTorch's own operators, since another may do anything."""
    payloads = found_in(arguments, Payload)
    if is_random(operator) or operator.namespace not in ("aten", "prim") or found_in(arguments, Number | TensorList):
        return NotImplemented
    if any(getattr(each, "array", None) is None for each in payloads):
        return NotImplemented
    on_the_cpu = mapped(arguments, torch.device, lambda _: torch.device("cpu"))
    try:
        result = called(operator, operator, mapped(on_the_cpu, Payload, real_tensor))
    except (RuntimeError, IndexError, ValueError, TypeError) as fault:
        raise RaisedError(first_line(fault)) from None
    return mapped(result, torch.Tensor, constant_payload)
