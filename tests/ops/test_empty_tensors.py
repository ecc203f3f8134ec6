"""An empty tensor takes no time, however long its other axes are."""

import math
import re
from contextlib import suppress
from functools import cache
from itertools import count, islice, permutations, takewhile

import batonvm
import numpy as np
import relax_cases
from batonvm.api import unwrap
from batonvm.ir import loops
from batonvm.ir.expr import Apply
from batonvm.ir.loop_builder import OperatorError, building
from batonvm.ir.scalar import Const
from batonvm.ir.traversal import nodes_in
from batonvm.ir.types import TensorType, TupleType
from batonvm.ir.vectors import VectorUnit, targeting
from batonvm.kernels.empty_results import with_early_finish
from batonvm.kernels.lowering import Recipe, Step, lower
from batonvm.ops.application import evaluate, infer, operand_of_type, tensors_of, type_of_spec
from batonvm.tools.literals import result_text
from support import function
from table import declared

LONG = 1 << 40


def modules():
    """One for each row that does not fail."""
    relay = [(case, True) for cases in declared("CASES").values() for case in cases]
    for case, is_relay in [*relay, *[(case, False) for case in relax_cases.CASES]]:
        if not case.fails:
            given = [(x, case.dtypes[0]) if isinstance(x, tuple) else (x.shape, x.dtype.name) for x in case.operands]
            form = "%{}: {}" if is_relay else "{0}: R.Tensor({1.shape}, '{1.dtype}')"
            params = ", ".join(form.format(name, TensorType(*x)) for name, x in zip("abcdefgh", given, strict=False))
            in_relax = f"@R.function\ndef main({params}): return " + re.sub(r"\bn(\d)\b", r"\1", case.text)
            yield unwrap(batonvm.parse(f"def @main({params}) {{ {case.text} }}" if is_relay else in_relax))


def applications():
    """Each operator with the types of its operands, once for each axis and ranks."""
    found = {}
    for module in modules():
        for apply in nodes_in(module.functions["main"], Apply):
            operator, operands = apply.operator, [module.type_of(arg) for arg in apply.args]
            are_static = all(type(x) is TensorType and not x.has_unknown_dim for x in tensors(operands))
            may_be_empty = operator.name != "vm.winograd_conv"  # the pass takes it only for enough squares
            if are_static and may_be_empty and not operator.runs_in_python and not operator.is_composed:
                key = type(operator), getattr(operator, "axis", None), *[len(x.sizes) for x in operands]
                found.setdefault(key, (operator, operands))
    return found.values()


def emptied(operands):
    """With one axis of the first tensor very long and another 0, alone or with the equal sizes of the others."""
    first = next((type.shape for type in tensors(operands)), ())
    for long, empty in permutations(range(len(first)), 2):
        shape = tuple({long: LONG, empty: 0}.get(axis, size) for axis, size in enumerate(first))
        for sizes in [{first[empty]: 0, first[long]: LONG}, {}]:
            yield tuple(resized(type, {first: shape} | sizes) for type in operands)


def resized(type, changes):
    if isinstance(type, TupleType):
        return TupleType(tuple(resized(field, changes) for field in type.fields))
    return type.with_sizes(changes.get(type.shape) or [changes.get(size, size) for size in type.shape])


def tensors(types):
    return [each for type in types for each in (type.fields if isinstance(type, TupleType) else [type])]


def is_small(type):
    return None in type.shape or math.prod(type.shape) < 1 << 20


@cache
def cases():
    """Those that the type rule accepts, and that fit in memory, which a number for each of 2^40 items does not."""
    found = []
    for operator, operands in applications():
        for types in dict.fromkeys(emptied(operands)):
            with building(), suppress(OperatorError):
                results = tuple(map(type_of_spec, tensors_of(infer(operator, list(map(operand_of_type, types))))))
                lists_items = (
                    operator.name == "unique" and operator.axis is not None and types[0].shape[operator.axis] == LONG
                )
                if not lists_items and all(map(is_small, [*tensors(types), *results])):
                    found.append((operator, types, results))
    return found


def rounds(body):
    """Of the loops that run although the results may be empty. One of unknown length counts once."""
    total = 0
    for each in takewhile(lambda each: not isinstance(each, loops.Finish), body):
        if isinstance(each, loops.When) and not (isinstance(each.condition, Const) and not each.condition.value):
            total += rounds(each.body) + rounds(each.otherwise)
        elif isinstance(each, loops.For):
            is_known = isinstance(each.start, Const) and isinstance(each.stop, Const)
            total += (max(each.stop.value - each.start.value, 0) if is_known else 1) * (1 + rounds(each.body))
    return total


def test_no_kernel_loops_over_an_empty_tensor():
    def kernel(operator, types, results):
        numbers = count()
        operands = [tuple(islice(numbers, len(x.fields))) if isinstance(x, TupleType) else next(numbers) for x in types]
        return with_early_finish(lower(Recipe(tuple(tensors(types)), (Step(operator, tuple(operands)),), results)))

    assert len({type(operator) for operator, _, _ in cases()}) > 150
    with targeting(VectorUnit(32, 16)):
        assert [case[:2] for case in cases() if rounds(kernel(*case).body) > 1 << 24] == []


def test_no_reference_does():
    def zeros(type):
        return tuple(map(zeros, type.fields)) if isinstance(type, TupleType) else np.zeros(type.shape, type.dtype)

    out_of_memory = []
    for operator, types, _ in cases():
        try:
            with suppress(OperatorError):
                evaluate(operator, list(map(zeros, types)))
        except MemoryError:
            out_of_memory.append((operator, types))
    assert out_of_memory == []


def test_open_and_static_sizes_on_every_executor(executor):
    main = function(
        f"""def @main(%x: Tensor[(?, ?), float32], %y: Tensor[({LONG}, 0), float32]) {{
          (sort(%x), cumsum(%x, axis=1), nn.softmax(%x), sort(%y), cumsum(%y, axis=1), sum(%x, axis=0), sum(%x))
        }}""",
        executor,
    )
    results = main(*[np.empty((LONG, 0), "float32")] * 2)
    assert [each.shape for each in results] == [*[(LONG, 0)] * 5, (0,), ()]
    assert len(result_text(results)) < 1000
