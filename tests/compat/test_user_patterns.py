"""Relay's `dataflow_pattern`, and Relax's `PatternContext` and `R.rewriter`."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay
from batonvm.compat.relax import dpl
from batonvm.compat.relay.dataflow_pattern import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    is_constant,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_var,
    rewrite,
    wildcard,
)
from batonvm.compat.script import relax as R

X, Y = relay.var("x", shape=(2,)), relay.var("y", shape=(2,))


def value_of(expr, *args, executor="debug"):
    return batonvm.create_executor(tvm.IRModule.from_expr(expr), executor)["main"](*args).tolist()


def callback(pattern, replace, **options):
    made = DFPatternCallback(**options)
    made.pattern, made.callback = pattern, replace
    return made


def test_relay_patterns_match_what_has_no_types_yet():
    a, b = relay.var("a"), relay.var("b")
    assert (is_var("a") + wildcard()).match(b + a) and not (is_var("a") - wildcard()).match(b - a)
    assert is_if(wildcard(), is_var("a"), wildcard()).match(relay.If(a < b, a, b))
    assert is_let(is_var("b"), is_op("exp")(None), wildcard()).match(relay.Let(b, relay.exp(a), b))
    assert FunctionPattern(None, wildcard() * is_constant()).match(relay.Function([a], a * relay.const(2)))
    assert is_op("concatenate")(is_tuple(None)).has_attr({"axis": 1}).match(relay.concatenate([a, b], 1))
    assert not wildcard().has_dtype("float32").match(relay.exp(a))


def test_types_are_inferred_for_a_pattern_that_asks():
    total = relay.sum(X * Y)
    assert is_op("sum")(wildcard().has_shape([2])).has_type(relay.TensorType((), "float32")).match(total)
    assert not is_op("sum")(wildcard().has_shape([3])).match(total)


def test_a_dominator_needs_every_path_to_lead_to_its_parent():
    elementwise = wildcard().has_attr({"TOpPattern": relay.op.OpPattern.ELEMWISE})(wildcard())
    diamond = dominates(is_op("multiply")(None), elementwise, wildcard() + wildcard())
    parent = X * Y
    assert diamond.match(relay.tanh(relay.exp(parent)) + relay.abs(parent))
    assert not diamond.match(relay.tanh(parent) + relay.abs(X * Y))
    assert not diamond.match(relay.nn.softmax(parent) + relay.abs(parent))


def test_a_pattern_may_hold_itself():
    below = wildcard()
    chain = is_op("negative")(below | is_var("x"))
    below.redirect_to(chain)
    assert chain.match(relay.negative(relay.negative(-X))) and not chain.match(relay.negative(relay.exp(-X)))


def test_a_rewrite_goes_on_until_nothing_changes_unless_told(executor):
    inner = wildcard()
    doubled = lambda **options: callback(inner + inner, lambda pre, post, found: found[inner][0] * Y, **options)  # noqa: E731
    twice = (X + X) + (X + X)
    assert value_of(rewrite(doubled(), twice), [1, 2], [10, 10], executor=executor) == [20, 40]
    growing = callback(is_op("exp")(None), lambda pre, post, found: -post, rewrite_once=True)
    assert value_of(rewrite(growing, relay.exp(X)), [0, 0], executor=executor) == [-1, -1]
    growing.rewrite_once = False
    with pytest.raises(batonvm.CompileError, match=r"test_user_patterns.py:\d+.*still changes"):
        rewrite(growing, relay.exp(X))


def test_a_callback_that_requires_types_sees_them():
    seen = []
    rewrite(
        callback(
            is_op("exp")(None), lambda pre, post, _: seen.append(post.args[0].checked_type) or post, require_type=True
        ),
        relay.exp(X * Y),
    )
    assert seen == [relay.TensorType((2,))]


def test_merge_composite_leaves_a_match_whose_inner_value_escapes(executor):
    pattern = is_op("nn.relu")(wildcard() * is_constant())
    kept, moved = X * relay.const(2.0), Y * relay.const(3.0)
    module = tvm.IRModule.from_expr(relay.nn.relu(kept) + kept + relay.nn.relu(moved))
    merged = relay.transform.MergeComposite([("npu.never", pattern, lambda _: False), ("npu.scale", pattern)])(module)
    call = merged["main"].body.args[1]
    assert (call.op.attrs["Composite"], call.op.attrs["PartitionedFromPattern"]) == ("npu.scale", "multiply_nn.relu_")
    assert [arg.name_hint for arg in call.args] == ["y"] and merged.astext().count("Composite") == 1
    assert batonvm.create_executor(merged, executor)["main"]([1, -1], [1, -1]).tolist() == [7, -2]


def test_a_long_chain_is_partitioned_without_recursion():
    chain = X
    for _ in range(3000):
        chain = relay.abs(-chain)
    assert is_op("abs")(is_op("negative")(wildcard())).partition(chain).op.attrs["PartitionedFromPattern"]


@R.function
def two_products(x: R.Tensor((1, 2), "float32"), v: R.Tensor((2, 2), "float32"), w: R.Tensor((2, 2), "float32")):
    with R.dataflow():
        first = R.matmul(x, v)
        late = R.negative(w)
        second = R.matmul(x, late)
        total = R.subtract(first, second)
        R.output(total)
    return total


def assert_one_product(function, executor):
    assert function.script().count("R.matmul") == 1
    main = batonvm.create_executor(tvm.IRModule({"main": function}), executor)["main"]
    assert main([[1, 2]], np.eye(2, dtype="float32"), np.ones((2, 2), "float32")).tolist() == [[4, 5]]


def test_related_patterns_are_rewritten_together(executor):
    with dpl.PatternContext() as context:
        data, weights = dpl.wildcard(), [dpl.wildcard(), dpl.wildcard()]
        products = [dpl.is_op("relax.matmul")(data, weight) for weight in weights]

    def combined(found, _):
        parts = R.split(R.matmul(found[data], R.concat([found[each] for each in weights], axis=1)), 2, axis=1)
        return {found[product]: parts[at] for at, product in enumerate(products)}

    assert [context.match_dfb(two_products.body.blocks[0])[each].name_hint for each in weights] == ["v", "late"]
    assert_one_product(dpl.rewrite_bindings(context, combined, two_products), executor)
    with pytest.raises(batonvm.CompileError, match="`first` is computed from itself"):
        dpl.rewrite_bindings(context, lambda found, _: {found[products[0]]: -found[products[0]]}, two_products)


def test_only_used_by_counts_the_users():
    block = two_products.body.blocks[0]
    for link, matches in ((dpl.DFPattern.used_by, True), (dpl.DFPattern.only_used_by, False)):
        with dpl.PatternContext() as context:
            link(dpl.is_var("x"), dpl.wildcard())
        assert bool(context.match_dfb(block)) == matches


def test_a_rule_of_two_functions_finds_the_fields_of_its_tuple_apart(executor):
    @R.rewriter
    class Combine:
        @R.function
        def pattern(x: R.Tensor((1, "n")), a: R.Tensor(("n", "n")), b: R.Tensor(("n", "n"))):
            return (R.matmul(x, a), R.matmul(x, b))

        @R.function
        def replacement(x: R.Tensor((1, "n")), a: R.Tensor(("n", "n")), b: R.Tensor(("n", "n"))):
            return R.split(R.matmul(x, R.concat([a, b], axis=1)), 2, axis=1)

    assert_one_product(Combine(two_products), executor)
    assert_one_product(tvm.transform.Sequential([Combine])(tvm.IRModule({"main": two_products}))["main"], executor)


def test_a_replacement_of_another_type_changes_those_that_follow():
    data = dpl.wildcard()
    narrowed = dpl.rewrite_call(
        dpl.is_op("relax.subtract")(data, dpl.wildcard()), lambda _, found: R.astype(found[data], "int8"), two_products
    )
    assert narrowed.ret_struct_info.dtype == "int8" and relax.analysis.well_formed(tvm.IRModule({"main": narrowed}))
