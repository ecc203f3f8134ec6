"""Fusing by pattern, and merging the composites that it makes."""

import textwrap
from functools import partial

import batonvm
import pytest
from batonvm.api import unwrap
from batonvm.base.ordering import dependencies_first
from batonvm.ir.expr import Apply, Binding, Call, CallKernel, Constant, Function, Global, Tuple, Var
from batonvm.ir.traversal import FreeVariables, walk
from batonvm.ir.types import ANY
from batonvm.passes.composites.binding_graph import BindingGraph
from batonvm.passes.fuse_by_pattern import FusionPattern, fuse_ops_by_pattern
from batonvm.passes.graph_patterns import is_const, is_global, is_op, is_tuple, is_tuple_get_item, is_var, wildcard
from batonvm.passes.merge_composites import merge_composite_functions
from batonvm.passes.pipeline import run_passes
from batonvm.tools.literals import result_text
from hypothesis import given, settings
from hypothesis import strategies as st
from pyrsistent import pvector
from support import after, floats

VECTOR = 'R.Tensor((4,), "float32")'
MODULE = f"""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def halve(a: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = a[i] * T.float32(0.5)

    @T.prim_func(private=True)
    def bump(a: T.Buffer((4,), "float32")):
        for i in range(4):
            a[i] = a[i] + T.float32(1)

    @R.function(private=True)
    def bumped(v: {VECTOR}) -> {VECTOR}:
        w = R.call_tir_inplace(Module.bump, (v,), [0], {VECTOR})
        return w
"""
HALVE = f"R.call_tir(Module.halve, ({{}},), {VECTOR})"
BUMP = f"R.call_tir_inplace(Module.bump, ({{}},), [0], {VECTOR})"


def call(name, *args):
    return is_op(f"relax.{name}")(*[wildcard() if arg is ... else arg for arg in args])


ADD_RELU = FusionPattern("npu.add_relu", call("nn.relu", call("add", ..., ...)))
SINGLES = [
    FusionPattern("npu.add", call("add", ..., ...)),
    FusionPattern("npu.relu", call("nn.relu", ...)),
    FusionPattern("npu.concat", call("concat", ...)),
    FusionPattern("dsp.negative", call("negative", ...)),
    FusionPattern("dsp.subtract", call("subtract", ..., ...)),
]


def script(body, params=f"x: {VECTOR}, y: {VECTOR}"):
    return f"{MODULE}\n    @R.function\n    def main({params}):\n" + textwrap.indent(textwrap.dedent(body), " " * 8)


def dataflow(lines, result, **options):
    body = "".join(f"    {line}\n" for line in [*lines, f"R.output({result})"])
    return script(f"with R.dataflow():\n{body}return {result}\n", **options)


def computed(module, executor="debug"):
    main = batonvm.create_executor(batonvm.Module(module), executor)["main"]
    return result_text(main(floats(1, -2, 3, -4), floats(5, 1, -7, 2)))


def checked(module, step):
    """The result of a pass, which is well formed, reads back, and computes what its input does."""
    result = run_passes(module, [step], verify=True)
    assert batonvm.parse(batonvm.Module(result).astext()) == batonvm.Module(result)
    assert computed(result) == computed(module)
    return result


def fused(text, patterns, **options):
    return checked(unwrap(batonvm.parse(text)), lambda module: fuse_ops_by_pattern(module, patterns, **options))


def merged(text, patterns=SINGLES):
    return checked(fused(text, patterns), merge_composite_functions)


def grouping(module, function=None):
    """What a function calls, in order. The calls of a composite or of a backend's function are in brackets."""
    words, local = [], {}
    waiting = list((function or module.functions["main"]).body.bindings)
    while waiting:
        match (binding := waiting.pop(0)).value:
            case Function():
                local[binding.var] = binding.value
            case Apply(operator):
                words.append(operator.relax_name.removeprefix("nn."))
            case CallKernel(kernel):
                words.append(kernel)
            case Call(callee):
                inner = module.functions[callee.name] if isinstance(callee, Global) else local[callee]
                words.append(f"{inner.attrs.get('Codegen', '')}[{grouping(module, inner)}]")
            case other:
                waiting[:0] = [node for node in walk(other) if isinstance(node, Binding)]
    return " ".join(words)


MERGES = {
    "chain": ("a = R.add(x, y); b = R.nn.relu(a); c = R.add(b, y)", "npu[[add] [relu] [add]]"),
    "diamond": ("a = R.add(x, y); l = R.nn.relu(a); r = R.add(a, x); c = R.add(l, r)", "npu[[add] [relu] [add] [add]]"),
    "kernel between": (f"a = R.add(x, y); b = {HALVE.format('a')}; c = R.nn.relu(b)", "npu[[add]] halve npu[[relu]]"),
    "operator on one side": (
        "a = R.add(x, y); l = R.nn.relu(a); r = R.abs(a); c = R.add(l, r)",
        "npu[[add] [relu]] abs npu[[add]]",
    ),
    "backend on one side": (
        "a = R.add(x, y); l = R.nn.relu(a); r = R.negative(a); c = R.add(l, r)",
        "npu[[add] [relu]] dsp[[negative]] npu[[add]]",
    ),
    "tuple between": (
        "a = R.add(x, y); b = R.nn.relu(x); pair = (a, b); c = R.concat(pair)",
        "npu[[add]] npu[[relu]] npu[[concat]]",
    ),
    "two producers": (
        "a = R.nn.relu(x); b = R.nn.relu(y); s = R.add(a, b); c = R.negative(s)",
        "npu[[relu] [relu] [add]] dsp[[negative]]",
    ),
    "groups that would need each other": (
        "a = R.nn.relu(x); b = R.negative(y); p = R.abs(a); q = R.abs(b); s = R.add(a, q); c = R.subtract(b, p)",
        "dsp[[negative]] abs npu[[relu] [add]] abs dsp[[subtract]]",
    ),
    "copy between": ("a = R.add(x, y); b = a; c = R.nn.relu(b)", "npu[[add] [relu]]"),
    "write between": (f"a = R.add(x, y); w = {BUMP.format('x')}; c = R.add(a, x)", "npu[[add]] bump npu[[add]]"),
    "call that writes": ("a = R.add(x, y); w = Module.bumped(x); c = R.add(a, x)", "npu[[add]] [bump] npu[[add]]"),
}


@pytest.mark.parametrize(("lines", "expected"), MERGES.values(), ids=MERGES)
def test_merging(lines, expected):
    module = merged(dataflow(lines.split("; "), "c"))
    assert grouping(module) == expected
    assert not any("Composite" in function.attrs for function in module.functions.values())


def test_a_merged_function_gives_each_value_that_is_needed_outside():
    module = merged(dataflow(["a = R.add(x, y)", "b = R.nn.relu(a)"], "a, b"))
    assert len(module.functions["fused_relax_add_relax_nn_relu_npu"].result_type.fields) == 2


def test_composites_merge_outside_dataflow_in_branches_and_in_local_functions():
    composite = """
    @R.function(private=True)
    def twice(v: R.Tensor(("n",), "float32")) -> R.Tensor(("n",), "float32"):
        R.func_attr({"Composite": "npu.twice", "Primitive": 1})
        return R.add(v, v)
    """
    body = f"""
        @R.function
        def inner(v: {VECTOR}):
            return Module.twice(Module.twice(Module.twice(v)))
        if R.sum(x) < R.sum(y):
            c = Module.twice(Module.twice(inner(x)))
        else:
            c = Module.twice(y)
        return c
    """
    module = checked(unwrap(batonvm.parse(script(body) + composite)), merge_composite_functions)
    assert grouping(module) == "sum sum less [npu[[add] [add] [add]]] npu[[add] [add]] npu[[add]]"


def test_a_composite_serves_two_sizes_in_one_group():
    composite = """
    @R.function(private=True)
    def doubled(v: R.Tensor(("n",), "float32")) -> R.Tensor(("n * 2",), "float32"):
        R.func_attr({"Composite": "npu.doubled", "Primitive": 1})
        return R.concat((v, v))
    """
    params = 'x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")'
    text = dataflow(["a = Module.doubled(x)", "b = Module.doubled(a)"], "b", params=params) + composite
    module = checked(unwrap(batonvm.parse(text)), merge_composite_functions)
    assert grouping(module) == "npu[[concat] [concat]]"
    assert computed(module, "vm") == computed(module)


def test_a_symbol_that_no_parameter_defines_is_passed_and_its_cast_stays_first():
    lines = [
        "n = T.int64()",
        "a = R.nn.relu(x)",
        'u = R.match_cast(R.unique(y), R.Tensor((n,), "float32"))',
        "w = R.concat((u, u))",
        "s = R.sum(a)",
        "c = R.add(w, s)",
    ]
    module = fused(
        dataflow(lines, "c"), [FusionPattern("npu.mix", call("add", ..., call("sum", call("nn.relu", ...))))]
    )
    assert grouping(module) == "unique concat [relu sum add]"
    params = module.functions["fused_relax_nn_relu_relax_sum_relax_add"].params
    assert [param.name for param in params] == ["x", "w", "tir_vars"]


def test_earlier_patterns_win_and_equal_matches_share_a_function():
    text = dataflow(["a = R.nn.relu(R.add(x, y))", "b = R.nn.relu(R.add(a, y))", "c = R.add(a, b)"], "c")
    module = fused(text, [ADD_RELU, *SINGLES])
    assert grouping(module) == "[add relu] [add relu] [add]"
    assert set(module.functions) == {"main", "bumped", "fused_relax_add_relax_nn_relu", "fused_relax_add"}
    assert grouping(fused(text, [*SINGLES, ADD_RELU])) == "[add] [relu] [add] [relu] [add]"


def test_an_inner_value_that_is_used_outside_is_a_result_too():
    module = fused(dataflow(["a = R.add(x, y)", "b = R.nn.relu(a)", "c = R.multiply(a, b)"], "c"), [ADD_RELU])
    assert grouping(module) == "[add relu] multiply"
    assert len(module.functions["fused_relax_add_relax_nn_relu"].result_type.fields) == 2


def test_annotating_wraps_each_match_for_its_backend():
    module = fused(dataflow(["c = R.nn.relu(R.add(x, y))"], "c"), [ADD_RELU], annotate_codegen=True)
    assert grouping(module) == "npu[[add relu]]"
    assert set(module.functions) == {"main", "bumped", "fused_relax_add_relax_nn_relu_npu"}


@pytest.mark.parametrize(("binds", "params"), [(True, ["x"]), (False, ["x", "param_0"])])
def test_constants_are_bound_or_lifted(binds, params):
    module = fused(dataflow(["c = R.add(x, R.const(2.0))"], "c"), SINGLES, bind_constants=binds)
    assert [param.name for param in module.functions["fused_relax_add"].params] == params


def test_a_match_that_would_close_a_cycle_is_skipped_or_refused():
    text = dataflow(["a = R.nn.relu(x)", "b = R.abs(a)", "c = R.add(a, b)"], "c")
    patterns = [FusionPattern("npu.skip", call("add", call("nn.relu", ...), ...))]
    assert grouping(fused(text, patterns)) == "relu abs add"
    with pytest.raises(batonvm.CompileError, match="cyclic"):
        fused(text, patterns, refuse_cycles=True)


SAME = wildcard()
SPLIT = call("split", ...)
PATTERNS = [
    (call("add", is_const(), is_var("x")), "R.add(x, R.const(1.0))", "[add]"),
    (call("subtract", is_const(), ...), "R.subtract(x, R.const(1.0))", "subtract"),
    (call("add", SAME, SAME), "R.add(R.add(x, x), y)", "[add] add"),
    (call("abs", ~is_var()), "R.abs(R.abs(x))", "abs [abs]"),
    (call("abs", ...) | call("exp", call("abs", ...)), "R.exp(R.abs(x))", "[abs exp]"),
    (call("abs", wildcard().has_dtype("int32")), 'R.abs(R.astype(R.abs(x), "int32"))', "abs astype [abs]"),
    (call("abs", ...).has_shape([]), "R.abs(R.sum(R.abs(x)))", "abs sum [abs]"),
    (call("sum", ...).has_attr({"axis": [0]}), "R.sum(R.sum(x, axis=[0]))", "[sum] sum"),
    (call("concat", is_tuple([call("abs", ...), wildcard()])), "R.concat((R.abs(x), y))", "[abs concat]"),
    (call("abs", is_tuple_get_item(SPLIT, 1)), "R.abs(R.split(x, 2)[1])", "[split abs]"),
    (call("abs", is_tuple_get_item(SPLIT, 0)), "R.abs(R.split(x, 2)[1])", "split abs"),
    (call("abs", call("call_tir", is_global("halve"), ...)), f"R.abs({HALVE.format('x')})", "[halve abs]"),
]


@pytest.mark.parametrize(("pattern", "value", "expected"), PATTERNS)
def test_patterns(pattern, value, expected):
    assert grouping(fused(dataflow([f"c = {value}"], "c"), [FusionPattern("npu.p", pattern)])) == expected


def test_a_pattern_can_check_its_match_and_add_attributes():
    pattern = FusionPattern(
        "npu.shift",
        call("add", ..., right := wildcard()),
        {"right": right},
        check=lambda match: isinstance(match.annotated["right"], Constant),
        attrs_getter=lambda annotated: {"by": int(annotated["right"].value)},
    )
    module = fused(dataflow(["c = R.add(R.add(x, y), R.const(3.0))"], "c"), [pattern])
    assert grouping(module) == "add [add]"
    assert module.functions["fused_relax_add"].attrs["by"] == 3


@pytest.mark.parametrize("name", ["merge_composite_functions", "MergeCompositeFunctions"])
def test_merging_leaves_relay_alone(name):
    text = "def @main(%x: int32) -> int32 { add(%x, %x) }"
    assert batonvm.Module(after(name, text)) == batonvm.parse(text)


def test_a_long_chain_with_side_exits_is_one_group():
    lines = [line for i in range(300) for line in (f"v{i + 1} = R.nn.relu(v{i})", f"s{i} = R.abs(v{i + 1})")]
    module = unwrap(batonvm.parse(dataflow(["v0 = x", *lines], "s299")))
    module = merge_composite_functions(fuse_ops_by_pattern(module, SINGLES))
    assert grouping(module).count("npu") == 1


STEPS = [
    *["R.add({0}, {1})", "R.nn.relu({0})", "R.subtract({0}, {1})", "R.negative({0})"] * 3,
    *["R.abs({0})", "R.maximum({0}, {1})", "{0}", "R.add({0}, R.const(2.0))", "R.nn.relu(R.add({0}, {1}))"],
    *["R.split(R.concat(({0}, {1})), 2)[1]", "({0}, {1})[0]", HALVE, BUMP, "Module.bumped({0})"],
]
RANDOM_PATTERNS = [
    ADD_RELU,
    FusionPattern("npu.relu_add", call("add", call("nn.relu", ...), ...)),
    FusionPattern("dsp.kernel", call("negative", call("call_tir", ..., ...))),
    FusionPattern("dsp.half", call("subtract", is_tuple_get_item(SPLIT), ...)),
    FusionPattern("npu.bump", call("call_tir_inplace", ..., ...)),
    *SINGLES,
]


@settings(max_examples=25)
@given(st.randoms(use_true_random=True))
def test_random_graphs_keep_their_meaning(random):
    names, lines = ["x", "y"], []
    for number in range(random.randint(4, 16)):
        lines.append(f"v{number} = {random.choice(STEPS).format(*random.choices(names[-5:], k=2))}")
        names.append(f"v{number}")
    text = dataflow(lines, ", ".join(dict.fromkeys([names[-1], *random.sample(names[2:], 2)])))
    patterns = random.sample(RANDOM_PATTERNS, len(RANDOM_PATTERNS) - 1)
    fuse = partial(fuse_ops_by_pattern, patterns=patterns, bind_constants=random.random() < 0.5)
    module = checked(unwrap(batonvm.parse(text)), lambda module: merge_composite_functions(fuse(module)))
    if random.random() < 0.1:
        assert computed(module, "vm") == computed(module)


@given(st.randoms(use_true_random=True))
def test_what_a_group_depends_on_is_exact_after_any_joins(random):
    bindings = []
    for _ in range(20):
        used = random.sample(bindings, min(len(bindings), random.randint(0, 2)))
        bindings.append(Binding(Var("", ANY), Tuple(pvector(binding.var for binding in used))))
    graph = BindingGraph(bindings, (), FreeVariables())
    for position, _ in graph.visit():
        uses = {graph.group(each): [] for each in range(position + 1)}
        for each in range(position + 1):
            uses[graph.group(each)] += map(graph.group, graph.inputs[each])
        asked = graph.group(random.randint(0, position))
        assert {group for group in uses if graph.feeds(group, [asked])} == set(dependencies_first([asked], uses))
        for group in uses[position][:1]:
            if group not in dependencies_first(set(uses[position]) - {group}, uses):
                graph.join([group, position])
