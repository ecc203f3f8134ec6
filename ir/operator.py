"""What the compiler asks of a tensor operator. The operators themselves are in `ops/`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, dataclass_transform

from .loop_builder import grid

REQUIRED: Any = object()


class Batching(NamedTuple):
    rows: int  # the position of the operand that has them
    by_columns: bool = False  # whether each row of the weight is a column of the product
    packed_columns: int | None = None  # if the weight is in strips already


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Operator:
    """An operator with values for its attributes. A subclass declares attributes as annotated fields.

    An operand is an `Operand`, or a tuple of them if its parameter of `reference` is annotated as a tuple. One that is
    annotated `Sizes` takes a Relax shape, as a tuple of int64 scalars. A subclass defines:

    `infer(*operands)`: the `TensorSpec` of the result, or a tuple of them. It states what it needs with `require`.
        The same rule gives static types, run-time shapes and run-time checks, depending on which dimensions are ints.
    `reference(*arrays)`: the result by NumPy, sharing no code with the kernel. `infer` has accepted the arrays.
    `element(at, *operands)`: one element of the result, in loop IR; or `formulas`; or else
    `compute(out, *operands)`: statements that fill `out`, a `Stored` or a tuple of them.

    If both languages declare it, their signatures say all. Otherwise it may write itself with other operators. Each of
    these takes a `Usage` (`ops/usage.py`) and the operands as expressions, and gives an expression, or None to stay:

    `in_relax`: for the export of one that Relay declares. Sizes are numbers or None. What stays becomes a kernel.
    `in_relay`: for one that only Relax declares, once symbols are lowered and a shape is `Scalars`. Relay borrows
        what stays. `in_relay_by_symbols` is asked before that, while the types still show the symbols.
    `spelt_out`: the calls that TVM's Python function of this name makes, if TVM has no such operator.

    One that joins any number of tensors also takes them as a `Table` (`tables.py`), in `infer_table(parts)` and
    `compute_table(out, first, parts)`. One that cuts a tensor into any number gives the `TensorSpec` and the formula of
    one of them, in `part_at(position, x)`.

    `pullback(gradient, result, *operands)` gives the gradients of the operands, as `ops/derivatives.py` describes.
    """

    name: ClassVar[str]  # Relay's, unless only Relax declares it
    relay_name: ClassVar[str]
    relax_name: ClassVar[str]  # after `R.`
    defaults: ClassVar[dict[str, Any]] = {}  # of each attribute, or REQUIRED
    ignored_attributes: ClassVar[tuple[str, ...]] = ()  # those that TVM writes but that say nothing of their own
    implied_attributes: ClassVar[tuple[str, ...]] = ()  # those that only repeat what the operands' shapes say
    is_elementwise: ClassVar[bool] = False  # reads operands only through `broadcast(at)`
    reads_once: ClassVar[bool] = False  # reads each operand's elements once, so they may be computed on demand
    # `compute` stores each element of its one result once, by `out[at] = value`, and neither reads it nor checks
    # anything. So the elementwise operators that follow can be applied in that store.
    writes_once: ClassVar[bool] = False
    # Elementwise in its first operand and first result. Its formula reads through `broadcast`, so it stretches too.
    keeps_positions: ClassVar[bool] = False
    only_moves: ClassVar[bool] = False  # its formulas pick elements of the first operand, and check nothing
    reads_memory: ClassVar[bool] = False  # and that operand cannot be computed on demand
    keeps_order: ClassVar[bool] = False  # the result is the first operand's memory under another shape
    # `compute` begins with `start_with(out, first)`, and reads no element of that operand. So it can work in place.
    starts_with_first: ClassVar[bool] = False
    has_weight: ClassVar[bool] = False  # multiplies by its second operand, which is best laid out for that
    is_composed: ClassVar[bool] = False  # the pass `decompose` replaces it: see `ops/quantised/composed.py`
    is_identity: ClassVar[bool] = False  # the result is the first operand
    needs_vectors: ClassVar[bool] = False  # it has no plain loops, so it cannot be exported
    runs_in_python: ClassVar[bool] = False  # it has only its reference, which may have effects
    export_advice: ClassVar[str] = (  # since one that runs in Python cannot be exported
        "take out what prints, or makes or converts a string at run time, as in an exception's message"
    )
    types_from_constants: ClassVar[bool] = False  # constant operands make the result's static shape
    result_class: ClassVar[type | None] = None  # `ShapeType` or `PrimType`, if its tuple of scalars stands for that

    infer: ClassVar[Callable[..., Any]]
    reference: ClassVar[Callable[..., Any]]
    element: ClassVar[Callable[..., Any]]
    infer_table: ClassVar[Callable[..., Any]] = None  # type: ignore[assignment]
    compute_table: ClassVar[Callable[..., Any]] = None  # type: ignore[assignment]
    part_at: ClassVar[Callable[..., Any]] = None  # type: ignore[assignment]
    pullback: ClassVar[Callable[..., Any]] = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        inherited = {name: None for base in cls.__bases__ for name in getattr(base, "defaults", ())}
        own = [name for name, hint in inspect.get_annotations(cls).items() if "ClassVar" not in str(hint)]
        cls.defaults = {name: getattr(cls, name, REQUIRED) for name in [*inherited, *own]}

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        values = [(name, getattr(self, name), default) for name, default in self.defaults.items()]
        return {name: value for name, value, default in values if value is not default and repr(value) != repr(default)}

    def attributes_named(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def is_of_relay(self) -> bool:
        return not self.relay_name.startswith("relax.")

    @property
    def is_of_relax(self) -> bool:
        return not self.relax_name.startswith("relay.")

    @cached_property
    def _text(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.attributes.items())})"

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other._text == self._text  # tells 0.0 from -0.0, and NaN is itself

    def __hash__(self) -> int:
        return hash(self._text)

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Given a Python call's arguments by parameter: those to replace, and attributes that follow from them."""
        return {}

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        """Those to replace in a call that is being written, for `complete_arguments` to give this operator again."""
        return {}

    def for_arrays(self, *arrays: Any) -> Operator:
        """One that gives the same for these arrays, and whose kernel needs fewer of their sizes to be static."""
        return self

    def with_attributes_as_operands(self) -> tuple[Any, ...] | None:
        """One that gives the same, followed by the tuples of integers that it takes as further operands."""

    def batching(self, *ranks: int) -> Batching | None:
        """If it multiplies each row of one of its first two operands with the other. A third is a bias."""

    def keeps_rows_apart(self, *ranks: int) -> bool:
        """Whether it is a product in which each row of the first operand gives one of the result."""
        return (batching := self.batching(*ranks)) is not None and batching.rows == 0

    def appended_axis(self, rank: int) -> int | None:
        """The one along which the result is longer than the first tensor, with which it starts."""

    def _formula_by_element(self, out: Any, *operands: Any) -> Any:
        return lambda at: self.element(at, *operands)

    # Writes the work that elements share. Gives a function from index to element for each `TensorSpec` in `out`.
    formulas: ClassVar[Callable[..., Any]] = _formula_by_element

    @property
    def is_pointwise(self) -> bool:
        return self.is_elementwise or self.keeps_positions

    def _fill_by_formulas(self, out: Any, *operands: Any) -> None:
        formulas = self.formulas(out, *operands)
        for result, formula in zip(out, formulas, strict=True) if isinstance(out, tuple) else [(out, formulas)]:
            with grid(result.shape) as at:
                result[at] = formula(at)

    compute: ClassVar[Callable[..., None]] = _fill_by_formulas

    def _deduce_nothing(self, *operands: Any) -> dict[int, Any]:
        return {}

    # Given None for each operand that has no type yet: the `TensorSpec`s that the others imply, by position.
    deduce: ClassVar[Callable[..., dict[int, Any]]] = _deduce_nothing

    def _stay(self, use: Any, *operands: Any) -> None:
        return None

    in_relax: ClassVar[Callable[..., Any]] = _stay
    in_relay: ClassVar[Callable[..., Any]] = _stay
    in_relay_by_symbols: ClassVar[Callable[..., Any]] = _stay
    spelt_out: ClassVar[Callable[..., Any]] = _stay
