"""Reading and printing TVMScript."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.frontend.notation import module_text
from batonvm.ir.expr import Binding
from batonvm.passes.pipeline import PASSES
from support import ROOT, after, floats, line_of, nodes, refusal, run, script

X = 'x: R.Tensor((4,), "float32")'
COPY = """
    @T.prim_func
    def copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i]"""
EVERYTHING = script(
    COPY,
    """
    @R.function(private=True)
    def inner(x: R.Tensor(("n", 4), "float32"), k: R.Prim(value="m")) -> R.Tensor(("n * 4",), "float32"):
        R.func_attr({"note": "a \\"b\\"\\n\u00e9", "sizes": [1, 2.5], "Primitive": T.bool(True)})
        n, m = T.int64(), T.int64()
        with R.dataflow():
            y = R.reshape(x * R.const(float("inf")), (-1,))
            R.output(y)
        return y""",
    """
    @R.function(pure=False)
    def main(x: R.Tensor(("n", 4), "float32"), o: R.Object):
        n, j = T.int64(), T.int64()
        cls = Module
        row = R.call_tir(cls.copy, (R.sum(x, axis=0),), out_sinfo=R.Tensor((4,), "float32"))
        sized = R.match_cast(R.unique(row), R.Tensor((j,), "float32"))
        R.assert_op(j > 0 and not n == 7, row, format="{}")
        @R.function
        def local(v: R.Tensor(("k",), "float32")) -> R.Tensor(("k",), "float32"):
            return v + R.sum(sized)
        if n // 2 < j:
            out = local(cls.inner(x, R.prim_value(n - 1)))
        elif R.const(True):
            out = row
        else:
            out: R.Tensor = R.const([[1, 2], [3, 4]], "uint8")
        closure = R.make_closure(cls.inner, (R.prim_value(2),))
        return out, R.invoke_closure(closure, (x,), sinfo_args=R.Tensor), R.prim_value(T.float32(0.1)), R.shape([j]), o""",
)


def main(*statements, head="@R.function"):
    return script(COPY, "\n    ".join([f"{head}\ndef main({X}):", *statements]))


def test_a_printed_module_reads_back_equal():
    module = batonvm.parse(EVERYTHING)
    assert batonvm.parse(module.astext()) == module
    assert batonvm.parse(module.astext()).astext() == module.astext()
    for old, new in [
        ("n - 1", "j - 1"),
        ("private=True", ""),
        ("0.1", "0.2"),
        ("n == 7", "n == j"),
    ]:
        assert batonvm.parse(EVERYTHING.replace(old, new)) != module


@pytest.mark.parametrize("name", PASSES)
def test_every_stage_prints_and_computes_the_same(name):
    text = module_text(after(name, EVERYTHING))
    x = np.ones((2, 4), "float32")
    assert run(text, x, None, executor="debug") == run(EVERYTHING, x, None, executor="debug")


def test_constants_are_exact():
    odd_nan = np.array([0x7FC00001, 0x80000000], "uint32").view("float32")
    weights = {
        "a": odd_nan,
        "b": np.arange(100) % 2 == 0,
        "c": np.zeros((0, 3), "float16"),
        "d": np.array([2**64 - 1], "uint64"),
    }
    module = batonvm.parse(
        script("def main(a: R.Tensor, b: R.Tensor, c: R.Tensor, d: R.Tensor): return a, b, c, d"), weights
    )
    results = batonvm.create_executor(batonvm.parse(module.astext()), "debug")["main"]()
    assert [(x.dtype, x.shape, x.tobytes()) for x in results] == [
        (x.dtype, x.shape, x.tobytes()) for x in weights.values()
    ]


@pytest.mark.parametrize(
    "text",
    [
        'n = TypeVar("n")\n@R.function\ndef main(x: R.Tensor((n,), "float32")) -> T.int64:\n    return n * 2',
        '@R.function\ndef main[n](x: R.Tensor((n,), "float32")):\n    return n * 2',
        'from tvm.script import relax as rx, tir\nKIND = "float32"\n@rx.function\ndef main(x: rx.Tensor(("n",), KIND)):\n    n = tir.int64()\n    return rx.prim_value(2 * n)',
        'import os\nos.abort()\n@tvm.script.ir_module\nclass M:\n    @R.function\n    def main(x: R.Tensor([n], "float32")):\n        n = T.int64()\n        m = n + n\n        return m',
    ],
)  # fmt: skip
def test_each_dialect_is_read_and_nothing_is_run(text):
    assert run(text, floats(1, 2, 3), executor="debug") == "6"


def test_nested_calls_are_bound_in_order():
    text = script(
        "def f(x: Tensor) -> Tensor: return x", "def main(x: Tensor) -> Tensor: return R.add(f(x), R.unique(f(x)))"
    )
    kinds = [type(binding.value).__name__ for binding in nodes(unwrap(batonvm.parse(text)), Binding)]
    assert kinds == ["Call", "Call", "Apply", "Apply"]
    assert run(text, floats(2, 1)) == "[3.0, 3.0]"


def test_sizes_are_derived_symbolically():
    text = script("""
        def main(x: R.Tensor(("n", 6), "float32"), y: R.Tensor(("m", 6), "float32")):
            return R.reshape(R.concat((x, y)), (-1, 2))""")
    assert '-> R.Tensor(("m * 3 + n * 3", 2), dtype="float32")' in batonvm.parse(text).astext()


@pytest.mark.parametrize(
    ("text", "piece", "message"),
    [
        (main("y = (x +", "return y"), "(x +", "this is not Python"),
        (main("return R.nn.rellu(x)"), "rellu", "did you mean `R.nn.relu`"),
        (main("return y"), "return y", "`y` is not defined"),
        (main("for i in x: pass", "return x"), "for i in x", "cannot hold this statement (For)"),
        (main("return x + 1"), "x + 1", "must be"),
        (main("return x == x"), "x == x", "write R.equal"),
        (main("return R.add(R.match_cast(x, R.Tensor), x)"), "R.add", "whole right side"),
        (main('y = R.match_cast(x, R.Tensor((5,), "float32"))', "return x"), "y =", "the value cast must be"),
        (main('y: R.Tensor((4,), "int32") = x', "return y"), "y:", "the value of `y` must be"),
        (main("y = R.match_cast(x, R.Any)", "return Module.main(y)"), "return", "R.match_cast first"),
        (main("return Module.main(x, x)"), "return", "takes 1 argument"),
        (main("if x:", "    y = x", "else:", "    y = x", "return y"), "if x", "a condition must be"),
        (main("if True:", "    y = x", "return x"), "if True", "needs an `else`"),
        (main("if True:", "    y = x", "else:", "    z = x", "return x"), "if True", "assign `y` and `z`"),
        (main("if True:", "    return x", "else:", "    y = x", "return y"), "return x", "must be the last statement"),
        (main("with R.dataflow():", "    y = x + x", "    R.output()", "return y"), "return y", "ended with its dataflow block"),
        (main("with R.dataflow():", "    if True:", "        y = x", "    else:", "        y = x", "return x"), "if True", "may not hold an `if`"),
        (main("with R.dataflow():", "    R.print(x)", "return x", head="@R.function(pure=False)"), "R.print", "dataflow block may not"),
        (main('R.call_packed("f", x)', "return x"), "call_packed", "but `main` is pure"),
        (main("Module.copy(x, x)", "return x"), "Module.copy", "direct call of the kernel `copy` is impure"),
        (main('R.print(x, format="{0.real}")', "return x", head="@R.function(pure=False)"), "R.print", "format cannot be used"),
        (main('R.func_attr({"global_symbol": "other"})', "return x"), "def main", "must be the function's name"),
        (main("m = T.int64()", "return R.shape([m])"), "return", "`m` has no value"),
        (main("if True:", '    y = R.match_cast(x, R.Tensor(("m",)))', "else:", "    y = x", 'return R.shape(["m"])'), "return", "`m` has no value"),
        (main('return R.call_tir(Module.copy, (x, x), R.Tensor((4,), "float32"))'), "return", "takes 2 parameters (A, B)"),
        (main('return R.call_tir(Module.copy, x, R.Tensor((4,), "int8"))'), "return", "`B` of the kernel `copy`"),
        (main('return R.call_tir(Module.main, x, R.Tensor((4,), "int8"))'), "return", "must be a T.prim_func"),
        (main('return R.call_tir(Module.copy, x, R.Tensor(ndim=1))'), "return", "must give its shape and dtype"),
        (main('return R.call_tir_inplace(Module.copy, x, -1, R.Tensor((4,), "float32"))'), "return", "must name an argument"),
        (main('return R.call_tir_inplace(Module.copy, (x, x), [0, 0], [R.Tensor((4,), "float32")] + [R.Tensor((4,), "float32")])'), "return", "twice"),
        (main('return R.call_tir_inplace(Module.copy, ((x,), x), 0, R.Tensor((4,), "float32"))'), "return", "updated in place"),
        (main("with R.dataflow():", "    y = x + x", "with R.dataflow():", "    z = -y", "return x"), "z = -y", "ended with its dataflow block"),
        (main("R.add(x, x)", "return x"), "R.add", "must be assigned to a name"),
        (main("y: R.Any = x", 'return R.call_tir_inplace(Module.copy, (x, y), 1, R.Tensor((4,), "float32"))'), "return", "R.match_cast first"),
        (main("y = R.unique(x)", "return y.ty.shape"), "return", "leaves a size unknown"),
        (script("def main(x: 'R.Tensr'): return x"), "def main", "did you mean `R.Tensor`"),
        (main("@T.prim_func", "def k(A: T.Buffer(1)): pass", "return x"), "def k", "must be marked @R.function"),
        (main("@R.function", "def f(y: R.Tensor): return y", "return f + f"), "f + f", "must be a tensor"),
        (main('y = R.match_cast(R.shape(["m"]), R.Shape(["m"]))', "return y"), "y =", "`m` has no value"),
        (main('return R.const(300, "uint8")'), "return", "not a value of uint8"),
        (main("return R.const([[1], [2, 3]])"), "return", "not the rows"),
        (main('return R.shape([9 ** 9 ** 9])'), "return", "too large"),
        (script('def main(x: R.Tensor((4,), "complex64")): return x'), "def main", "'complex64' is not supported"),
        (script('def main(x: R.Tensor((4,), "float32", "cuda")): return x'), "def main", "runs on the CPU"),
        (main("return x") + main("return  x").replace("Module", "Other"), "class Other", "several modules: Module, Other"),
    ],
)  # fmt: skip
def test_a_fault_is_refused_at_its_line(text, piece, message):
    error = refusal(text)
    assert message in str(error)
    assert error.line == line_of(text, piece)


def test_a_script_needs_a_module_and_may_choose_one(tmp_path):
    assert "neither an @I.ir_module" in refusal("import tvm\n").message
    both = main("return x") + main("return x + x").replace("Module", "Other")
    assert batonvm.parse(both, module="Other") == batonvm.parse(main("return x + x"))


@pytest.mark.parametrize(
    ("name", "text"), [("a.rly", "def @main() { 1 }"), ("a.json", "{}"), ("a.txt", '{"root": 1}'), ("a.onnx", "")]
)
def test_only_a_script_has_modules_to_choose_from(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(batonvm.CompileError, match="is not TVMScript, so it has no module 'Other'"):
        batonvm.load(tmp_path / name, module="Other")


def test_force_pure_allows_an_impure_call(capsys):
    assert run(main('R.func_attr({"relax.force_pure": True})', "R.print(x)", "return x"), floats(1, 2, 3, 4))
    assert capsys.readouterr().out == "[1. 2. 3. 4.]\n"


@pytest.mark.parametrize(
    ("name", "text"), [("a b \u00e9.py", EVERYTHING), ("a b \u00e9.rly", (ROOT / "examples/formula.rly").read_text())]
)
def test_a_file_as_users_save_it(tmp_path, name, text):
    saved = "\ufeff\n" + text.replace("\n", f" {'#' if name.endswith('py') else '//'} caf\u00e9 \u2028\r\n\r\n")
    (tmp_path / name).write_bytes(saved.encode())
    assert batonvm.load(tmp_path / name) == batonvm.parse(text) == batonvm.parse(saved)


def test_columns_count_characters():
    assert str(refusal(main('return R.str("\u00e9\u00e9"), nope'))).startswith("<text>:9:29: `nope`")


def test_long_and_deep_scripts():
    assert run(main(*["x = x + x"] * 1500, "return x"), floats(0, 0, 0, 0), executor="debug") == "[0.0, 0.0, 0.0, 0.0]"
    chain = batonvm.parse(
        main("if False:", "    y = x", *["elif False:", "    y = x"] * 300, "else:", "    y = -x", "return y")
    )
    assert batonvm.parse(chain.astext()) == chain
    assert "Python" in refusal(main("return " + "(" * 5000 + "x" + ")" * 5000)).message
    assert "nests more deeply" in refusal(main("return x" + " + x" * 200_000)).message


def test_a_script_may_ask_for_a_variables_type():
    text = main(
        "y = R.call_tir(Module.copy, x, out_sinfo=x.struct_info)",
        "return R.reshape(y, (*y.ty.shape, y.ty.ndim)), R.ones([x.struct_info.shape[0] // 2], x.struct_info.dtype)",
    )
    assert run(text, floats(1, 2, 3, 4), executor="debug") == "([[1.0], [2.0], [3.0], [4.0]], [1.0, 1.0])"


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("R.negative", "relax.op.negative"),
        ("R.negative", "tvm.script.relax.negative"),
        (X, """x: 'R.Tensor((4,), "float32")'"""),
        ("class Module:", 'class Module:\n    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})'),
        ("call_tir(Module.copy, x,", 'call_tir_with_grad(Module.copy, x, te_grad_name="g",'),
    ],
)
def test_other_spellings_read_the_same(usual, other):
    text = main('return R.negative(R.call_tir(Module.copy, x, out_ty=R.Tensor((4,), "float32")))')
    assert usual in text
    assert batonvm.parse(text.replace(usual, other)) == batonvm.parse(text)


def test_a_function_outside_a_class_may_have_another_global_symbol():
    text = f'@R.function\ndef main({X}):\n    R.func_attr({{"global_symbol": "other"}})\n    return -x'
    assert run(text, floats(1, 2, 3, 4), executor="debug") == "[-1.0, -2.0, -3.0, -4.0]"
