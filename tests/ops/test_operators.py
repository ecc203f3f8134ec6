"""Each operator's kernel against its reference, from the table in `cases/`."""

import re

import batonvm
import numpy as np
import pytest
from batonvm.ir.types import TensorType
from batonvm.ops.registry import RELAY_OPERATORS
from support import floats, run
from table import assert_same, declared, filled

TABLE = declared("CASES")


def variants(case):
    """The text of a function and its arguments, for each way that the case is run."""
    random = np.random.default_rng(0)
    has_sizes = any(isinstance(operand, tuple) and operand for operand in case.operands)
    ways = [(dtype, False) for dtype in case.dtypes] + [(case.dtypes[0], True)] * (case.dynamic and has_sizes)
    for dtype, is_dynamic in ways[-1:] if case.fails else ways:
        args = [filled(each, dtype, random) if isinstance(each, tuple) else each for each in case.operands]
        params = []
        for name, operand, arg in zip("abcdefgh", case.operands, args, strict=False):
            shape = (None,) * arg.ndim if is_dynamic and isinstance(operand, tuple) else arg.shape
            params.append(f"%{name}: {TensorType(shape, arg.dtype.name)}")
        yield f"({', '.join(params)}) {{ {case.text} }}", args


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=f"{family}:{case.text[:70]}") for family, cases in TABLE.items() for case in cases]
)
def test_kernels_agree_with_the_reference(case):
    ways = list(variants(case))
    module = batonvm.parse("\n".join(f"def @f{number}{text}" for number, (text, _) in enumerate(ways)))
    assert batonvm.parse(module.astext()) == module
    reference, checking, native = [batonvm.create_executor(module, kind) for kind in ("debug", "bytecode", "vm")]
    for number, (text, args) in enumerate(ways):
        # To halve the compiling, the last variant runs on `bytecode`, which checks bounds, and the others on `vm`.
        compiled = [native] * (number < len(ways) - 1 or len(ways) == 1) + [checking] * (number == len(ways) - 1)
        if case.fails:
            messages = set()
            for executor in (reference, *compiled):
                with pytest.raises(batonvm.ExecutionError, match=re.escape(case.fails)) as caught:
                    executor[f"f{number}"](*args)
                messages.add(str(caught.value))
            assert len(messages) == 1
            continue
        expected = reference[f"f{number}"](*args)
        if case.expect is not None:
            assert_same(expected, case.expect, text)
        for executor in compiled:
            assert_same(executor[f"f{number}"](*args), expected, text)


def test_the_table_has_every_operator():
    named = {name for cases in TABLE.values() for case in cases for name in re.findall(r"([\w.]+)\(", case.text)}
    assert set(RELAY_OPERATORS) - named == set()


@pytest.mark.filterwarnings("error")
def test_an_infinite_index_saturates_without_a_warning(executor):
    text = """def @main(%x: Tensor[(3), int32], %one: Tensor[(1), float32], %end: Tensor[(1), float32]) {
      dyn.strided_slice(%x, %one, %end, %one)
    }"""
    assert run(text, [1, 2, 3], floats(1), floats(np.inf), executor=executor) == "[2, 3]"
