"""The machine code that tests the outline of an object."""

from __future__ import annotations

from ...ir.dtypes import DTYPES
from ...ir.relations import rank_of
from ...ir.types import TENSOR_TYPES, Type
from ...kernels.abi import TensorWord
from ...kernels.llvm import FunctionText
from ..bytecode.layouts import Layouts
from ..bytecode.outlines import has_outline


def layout_number(out: FunctionText, word: str) -> str:
    """Of an immediate or of an object."""
    slot = out.stack_slot("i64")
    low = out.value(f"and i64 {word}, {2**32 - 1}")
    out.do(f"store i64 {out.value(f'lshr i64 {low}, 1')}, ptr {slot}")
    with out.when(out.value(f"icmp eq i64 {out.value(f'and i64 {word}, 1')}, 0")):
        header = out.value(f"load i64, ptr {out.value(f'inttoptr i64 {word} to ptr')}")
        out.do(f"store i64 {out.value(f'lshr i64 {header}, 32')}, ptr {slot}")
    return out.value(f"load i64, ptr {slot}")


def branch_on_outline(out: FunctionText, word: str, outline: Type, layouts: Layouts) -> tuple[str, str]:
    """The labels at which the code goes on if the object has the outline, and if it has not."""
    fits, misfits, tensor = out.label(), out.label(), out.label()
    cases = [f"i64 {layout.number}, label %{fits}" for layout in layouts.all if has_outline(layout, outline)]
    cases += [f"i64 0, label %{tensor}"] * isinstance(outline, TENSOR_TYPES)
    out.do(f"switch i64 {layout_number(out, word)}, label %{misfits} [{' '.join(cases)}]")
    if isinstance(outline, TENSOR_TYPES):
        out.start(tensor)
        header, holds = out.value(f"inttoptr i64 {word} to ptr"), "true"
        for field, wanted in (
            (TensorWord.RANK, rank_of(outline)),
            (TensorWord.DTYPE, outline.dtype and DTYPES.index(outline.dtype)),
        ):
            if wanted is not None:
                actual = out.value(f"load i64, ptr {out.word_address(header, field)}")
                holds = out.value(f"and i1 {holds}, {out.value(f'icmp eq i64 {actual}, {wanted}')}")
        out.do(f"br i1 {holds}, label %{fits}, label %{misfits}")
    return fits, misfits
