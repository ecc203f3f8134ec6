"""Each operator's `pullback` against central differences in float64, on the rows of the operator tables."""

import re
from dataclasses import replace

import batonvm
import numpy as np
import pytest
import relax_cases
import test_operators
import test_relax_operators
from batonvm.api import checked, unwrap
from batonvm.ir.dtypes import is_float
from batonvm.ops.application import tensors_of
from batonvm.ops.derivatives import call, number
from batonvm.passes.gradients.code import Code, term
from batonvm.passes.gradients.entries import with_gradient
from batonvm.passes.requested.relax_to_relay import relax_to_relay

STEP = 1e-6
ROWS = [(family, case) for family, cases in test_operators.TABLE.items() for case in cases]
ROWS += [("relax", case) for case in relax_cases.CASES]


def is_differentiable(case):
    """Rows with their own floats test edges, such as ties, infinities and empty axes."""
    return not case.fails and "float32" in case.dtypes and any(isinstance(each, tuple) for each in case.operands)


def in_float64(family, case):
    """Each variant's module, in Relay, and its arguments."""
    operands = [x.astype("float64") if getattr(x, "dtype", None) == "float32" else x for x in case.operands]
    text = re.sub(r"(\d)f\b", r"\1f64", case.text.replace("float32", "float64"))
    wide = replace(case, text=text, operands=tuple(operands), dtypes=("float64",))
    for text, args in (test_relax_operators if family == "relax" else test_operators).variants(wide):
        if family == "relax":
            script = f"@I.ir_module\nclass Module:\n    @R.function\n    def main{text}\n"
            yield relax_to_relay(unwrap(batonvm.parse(script))), args
        else:
            yield unwrap(batonvm.parse(f"def @main{text}")), args


def with_loss(module, results, random):
    """`@loss` sums the floats of `@main`, each with a weight of its own."""
    main, out = module.functions["main"], Code(None)
    params = main.params.transform([lambda _: True], replace)

    def weighted(atom, value):
        if isinstance(value, tuple):
            return sum(map(weighted, out.fields(atom), value), number(0, "float64"))
        weights = number(random.normal(size=value.shape), "float64")
        return call("sum", term(atom).cast("float64") * weights) if is_float(value) else number(0, "float64")

    with out.writing():
        loss = weighted(out.invoke("main", params, main.result_type), results).atom
    return module.with_functions({"loss": replace(main, params=params, body=out.block(loss), result_type=loss.type)})


def functions(module, kind="debug"):
    return batonvm.create_executor(checked(module, None, "main"), kind)


@pytest.mark.parametrize(
    ("family", "case"),
    [pytest.param(*row, id=f"{row[0]}:{row[1].text[:70]}") for row in ROWS if is_differentiable(row[1])],
)
def test_a_gradient_agrees_with_central_differences(family, case):
    random = np.random.default_rng(0)
    for module, args in in_float64(family, case):
        module = with_loss(module, functions(module)["main"](*args), random)
        positions = [at for at, each in enumerate(case.operands) if isinstance(each, tuple)]
        both = functions(with_gradient(module, "loss", "gradient", positions))
        for at, gradient in zip(positions, tensors_of(both["gradient"](*args)[1]), strict=True):
            direction = random.normal(size=args[at].shape)
            ends = [both["loss"](*args[:at], args[at] + step * direction, *args[at + 1 :]) for step in (STEP, -STEP)]
            assert gradient.shape == args[at].shape
            np.testing.assert_allclose(np.sum(gradient * direction), (ends[0] - ends[1]) / (2 * STEP), 1e-5, 1e-6)
