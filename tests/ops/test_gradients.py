"""Each operator's `pullback` against central differences in float64, on the rows of the operator tables."""

import os
import re
from dataclasses import replace
from zlib import crc32

import batonvm
import numpy as np
import pytest
import relax_cases
import test_operators
import test_relax_operators
from batonvm.api import checked, unwrap
from batonvm.ops.application import tensors_of
from batonvm.ops.derivatives import call, number
from batonvm.ops.registry import RELAY_OPERATORS
from batonvm.passes.gradients.code import Code, term
from batonvm.passes.gradients.entries import with_gradient
from batonvm.passes.requested.relax_to_relay import relax_to_relay
from table import assert_same, declared, f32

STEP = 1e-6
IS_THOROUGH = bool(os.environ.get("BATONVM_ALL_GRADIENTS"))  # every check on every row, which takes many minutes
ROWS = [(family, case) for family, cases in test_operators.TABLE.items() for case in cases]
ROWS += [("relax", case) for case in relax_cases.CASES]
WITHOUT_FLOATS = """
    equal not_equal less less_equal greater greater_equal isnan isinf isfinite logical_and logical_or logical_xor
    logical_not bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift relax.quantize zeros ones
    argmax argmin relax.argmax relax.argmin argwhere relax.nonzero relax.bucketize unravel_index invert_permutation
    vm.byte_dense vm.byte_conv is_last_write py.format py.text py.print py.raise py.require py.checked py.compare relax.shape_of
    relax.tensor_to_shape relax.shape_to_tensor relax.vm.make_shape relax.vm.size_of relax.vm.rank_of relax.vm.combine
    relax.vm.expect_size relax.vm.require relax.vm.truth relax.onnx.threefry relax.onnx.fresh_seed
"""  # among their operands, or else among their results
WITHOUT_RULE = {
    "relax.vm.make_prim": "a primitive value is no tensor",
    "relax.onnx.suppress_boxes": "only imported detectors use it",
    "relax.vm.grid_sample_grid_gradient": "it is needed only for a second derivative by the grid",
    "vm.strips": "batches are made after differentiation",
    "vm.batch_product": "batches are made after differentiation",
    "vm.packed_dense": "weights are packed after differentiation",
    "vm.packed_conv": "weights are packed after differentiation",
    "vm.block_dense": "its weight is packed",
    "vm.packed_conv_transpose": "weights are packed after differentiation",
    "vm.winograd_conv": "weights are packed after differentiation",
    "vm.broadcast_channels_last": "channels are moved after differentiation",
}
UNCHECKED = {  # by a part of the row's text
    "stop_gradient(": "differences pass through it",
    "vm.packed_": "the shape of its weight depends on the dtype",
    "vm.block_dense(": "it works in float32",
    "vm.winograd_conv(": "it works in float32",
    "vm.broadcast_channels_last(": "channels are moved after differentiation",
    "log(%a)": "some operands are outside its domain",
    "power(%a, %b)": "some operands are outside its domain",
    "R.quantize(": "it works in float32",
    "vm.may_wait(": "it gives a bool",
    "vm.strips(": "batches are made after differentiation",
    "vm.batch_product(": "batches are made after differentiation",
    'scatter_nd(%a, %b, %c, mode="mul")': "its updates are refused",
}
for _table, _name in ((WITHOUT_RULE, "WITHOUT_RULE"), (UNCHECKED, "UNCHECKED")):
    _table.update(item for own in declared(_name).values() for item in own.items())


def is_differentiable(case):
    """Rows with their own floats test edges, such as ties, infinities and empty axes."""
    if case.fails or any(part in case.text for part in UNCHECKED):
        return False
    return "float32" in case.dtypes and any(isinstance(each, tuple) for each in case.operands)


def in_float64(family, case):
    """Each variant's module, in Relay, and its arguments."""
    operands = [x.astype("float64") if getattr(x, "dtype", None) == "float32" else x for x in case.operands]
    text = re.sub(r"(\d)f\b", r"\1f64", case.text.replace("float32", "float64"))
    text = re.sub(r"R\.const\((\d+\.\d+)\)", r"R.const(\1, 'float64')", text)
    wide = replace(case, text=text, operands=tuple(operands), dtypes=("float64",))
    for text, args in (test_relax_operators if family == "relax" else test_operators).variants(wide):
        if family == "relax":
            script = f"@I.ir_module\nclass Module:\n    @R.function\n    def main{text}\n"
            yield relax_to_relay(unwrap(batonvm.parse(script))), args
        else:
            yield unwrap(batonvm.parse(f"def @main{text}")), args


def with_loss(module, name, results, random):
    """Adds a function that sums the finite floats of `name`. It is curved, so the gradient depends on them too."""
    function, out = module.functions[name], Code(None)
    params = function.params.transform([lambda _: True], replace)

    def weighted(atom, value):
        if isinstance(value, tuple):
            return sum(map(weighted, out.fields(atom), value), number(0, "float64"))
        if value.dtype != "float64":  # differences of narrower floats are mostly rounding
            return number(0, "float64")
        is_finite = np.isfinite(value)
        x = term(atom) if is_finite.all() else term(atom).only_if(number(is_finite, "bool"))
        return call("sum", x * (x * 0.125 + random.normal(size=value.shape)))

    with out.writing():
        loss = weighted(out.invoke(name, params, function.result_type), results).atom
    loss = replace(function, params=params, body=out.block(loss), result_type=loss.type)
    return module.with_functions({f"{name}_loss": loss})


def functions(module, kind="debug"):
    return batonvm.create_executor(checked(module, None, "main"), kind)


def check_gradient(module, name, args, positions):
    """Gives the module with `<name>_gradient`, and that function's result."""
    random, loss = np.random.default_rng(0), f"{name}_loss"
    module = with_loss(module, name, functions(module)[name](*args), random)
    both = functions(module := with_gradient(module, loss, f"{name}_gradient", positions))
    value, gradients = result = both[f"{name}_gradient"](*args)
    for at, gradient in zip(positions, tensors_of(gradients), strict=True):
        direction = random.normal(size=args[at].shape)
        ends = [both[loss](*args[:at], args[at] + step * direction, *args[at + 1 :]) for step in (STEP, -STEP)]
        slope = (ends[0] - ends[1]) / (2 * STEP)
        assert gradient.shape == args[at].shape
        np.testing.assert_allclose(np.sum(gradient * direction), slope, 1e-5, 1e-6 + 1e-9 * abs(value), equal_nan=False)
    return module, result


def positions_of(case):
    return [at for at, each in enumerate(case.operands) if isinstance(each, tuple)]


def rows(one_in=1, offset=0):
    """A row's text decides whether it is among them, so a new row changes nothing for the others."""
    share = 1 if IS_THOROUGH else one_in
    chosen = [row for row in ROWS if is_differentiable(row[1]) and (crc32(row[1].text.encode()) + offset) % share == 0]
    params = [pytest.param(family, case, id=f"{family}:{case.text[:70]}") for family, case in chosen]
    return pytest.mark.parametrize(("family", "case"), params)


@rows()
def test_a_gradient_agrees_with_central_differences(family, case):
    """A row runs either with static sizes or with `?`."""
    ways = list(in_float64(family, case))
    for module, args in ways if IS_THOROUGH else [ways[len(case.text) % len(ways)]]:
        check_gradient(module, "main", args, positions_of(case))


@rows(one_in=24)
def test_a_second_derivative_agrees_with_central_differences(family, case):
    *_, (module, args) = in_float64(family, case)
    module, _ = check_gradient(module, "main", args, positions_of(case))
    check_gradient(module, "main_gradient", args, positions_of(case))


@rows(one_in=64, offset=1)
def test_a_compiled_gradient_agrees_with_the_reference(family, case):
    *_, (module, args) = in_float64(family, case)
    module, (_, expected) = check_gradient(module, "main", args, positions_of(case))
    assert_same(functions(module, "vm")["main_gradient"](*args)[1], expected, case.text)


def gradient_of(text, values):
    module = unwrap(batonvm.parse(f"def @main(%a: Tensor[({len(values)}), float32]) {{ sum({text}) }}"))
    return functions(with_gradient(module, "main", "gradient", [0]))["gradient"](f32(values))[1][0].tolist()


@pytest.mark.parametrize(
    ("text", "values", "expected"),
    [
        ("max(%a) + min(%a)", [2, 2, 1], [0.5, 0.5, 1]),
        ("maximum(%a, 1f) + minimum(%a, 2f)", [1, 2], [1.5, 1.5]),
        ("clip(%a, a_min=0f, a_max=1f)", [-1, 0, 0.5, 1], [0, 0.5, 1, 0.5]),
        ("abs(%a) + nn.relu(%a) + relax.nn.relu6(%a)", [0, 6], [0, 2]),
        ("nn.leaky_relu(%a)", [0], [1]),
        ("power(%a, 0f) + power(%a, 1f) + power(%a, 2f) + power(%a, 2.5f)", [0], [1]),
        ("power(0f, %a)", [0, 2], [0, 0]),
        ("prod(%a)", [2, 0, 3], [0, 6, 0]),
        ("prod(%a)", [0, 0, 3], [0, 0, 0]),
        ("relax.log_add_exp(%a, %a)", [-np.inf], [1]),
        ("stop_gradient(%a) * %a + floor(%a)", [3], [3]),
    ],
)
def test_conventions_where_there_is_no_one_slope(text, values, expected):
    assert gradient_of(text, values) == expected


def test_the_updates_of_a_multiplying_scatter_are_refused():
    with pytest.raises(batonvm.CompileError, match='the updates of a scatter by "mul" have none'):
        gradient_of('scatter_elements(%a, zeros_like(cast(%a, dtype="int32")), %a, reduction="mul")', [1, 2])


def test_the_operators_without_a_rule_are_those_listed():
    lacking = {name for name in RELAY_OPERATORS.with_borrowed() if RELAY_OPERATORS[name].pullback is None}
    assert lacking == {*WITHOUT_FLOATS.split(), *WITHOUT_RULE}


def test_a_gradient_passes_a_tuple_that_holds_a_global_function(executor):
    module = batonvm.parse("""
        def @scaled(%x: float32, %pair: (fn (int32) -> int32, fn (float32) -> float32)) {
          %pair.1(%x) * cast(%pair.0(3), dtype="float32")
        }
        def @next(%n: int32) { %n + 1 }
        def @square(%x: float32) { %x * %x }
        def @main(%x: float32) { @scaled(%x, (@next, @square)) + @scaled(%x, (@id, @id)) }""")
    assert batonvm.create_executor(batonvm.grad(module), executor)["main"](2) == 2 * 2 * 4 + 3


LOOSENED = {
    "a copy": "let %y: Tensor[(?), float32] = %x;",
    "a field": "let %y: Tensor[(?), float32] = (%x, %x).1;",
    "a tuple": "let %pair: (Tensor[(?), float32], int32) = (%x, 1); let %y = %pair.0;",
    "a result": "let %y: Tensor[(?), float32] = copy(%x);",
}


@pytest.mark.parametrize("loosened", LOOSENED.values(), ids=LOOSENED)
def test_a_gradient_keeps_the_open_size_that_lets_a_branch_be_typed(loosened, executor):
    module = batonvm.parse(f"""
        def @main(%w: Tensor[(3), float32], %is_four: bool) {{
          let %x = %w * %w;
          if (%is_four) {{ {loosened} sum(exp(%y + ones(shape=[4], dtype="float32"))) }} else {{ {loosened} sum(%y * %x) }}
        }}""")
    printed = batonvm.parse(batonvm.grad(module).astext())
    main, w = batonvm.create_executor(printed, executor)["main"], np.float32([1, 2, 3])
    np.testing.assert_array_equal(main(w, False), 4 * w**3)
    with pytest.raises(batonvm.ExecutionError, match="broadcast"):
        main(w, True)
