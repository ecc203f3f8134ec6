"""Relax's operators on every executor, from the table in `relax_cases.py`."""

import re

import batonvm
import numpy as np
import pytest
from batonvm.ops.registry import RELAX_OPERATORS
from relax_cases import CASES
from table import assert_same, filled

SIZE_NAME = re.compile(r"\bn(\d)\b")


def variants(case):
    """The text of a function after its name, and its arguments. In the last, equal sizes above 1 share a symbol."""
    random = np.random.default_rng(0)
    has_sizes = any(isinstance(operand, tuple) for operand in case.operands)
    ways = [(dtype, False) for dtype in case.dtypes] + [(case.dtypes[0], True)] * (case.dynamic and has_sizes)
    for dtype, is_symbolic in ways[-1:] if case.fails else ways:
        args = [filled(each, dtype, random) if isinstance(each, tuple) else each for each in case.operands]
        params = []
        for name, operand, arg in zip("abcdefgh", case.operands, args, strict=False):
            shape = [f"n{size}" if is_symbolic and size > 1 and operand is not arg else size for size in arg.shape]
            params.append(f"{name}: R.Tensor({shape}, '{arg.dtype}')")
        symbols = sorted(set(SIZE_NAME.findall(" ".join(params))))
        result = case.text if is_symbolic else SIZE_NAME.sub(r"\1", case.text)
        body = [*[f"n{size} = T.int64()" for size in symbols], f"return {result}"]
        yield f"({', '.join(params)}):" + "".join(f"\n        {line}" for line in body), args


@pytest.mark.parametrize("case", [pytest.param(case, id=case.text[:70]) for case in CASES])
def test_kernels_agree_with_the_reference(case):
    """To halve the compiling, the last variant runs on `bytecode`, which checks bounds, and the others on `vm`."""
    ways = list(variants(case))
    for number, (text, args) in enumerate(ways, 1):
        module = batonvm.parse(f"@I.ir_module\nclass Module:\n    @R.function\n    def main{text}\n")
        assert batonvm.parse(module.astext()) == module
        kinds = ["vm"] * (number < len(ways) or len(ways) == 1) + ["bytecode"] * (number == len(ways))
        reference, *compiled = [batonvm.create_executor(module, kind)["main"] for kind in ("debug", *kinds)]
        if case.fails:
            for main in (reference, *compiled):
                with pytest.raises(batonvm.ExecutionError, match=re.escape(case.fails)):
                    main(*args)
            continue
        expected = reference(*args)
        if case.expect is not None:
            assert_same(expected, case.expect, text)
        for main in compiled:
            assert_same(main(*args), expected, text)


def test_the_table_has_every_operator():
    named = {name for case in CASES for name in re.findall(r"R\.([\w.]+)\(", case.text)}
    assert {name for name in RELAX_OPERATORS if not name.startswith(("vm.", "onnx."))} - named == set()
