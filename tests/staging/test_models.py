"""A compiled function calls the functions of loaded modules."""

import batonvm
import numpy as np
import onnx
import pytest
from plain import agrees, refusal

RELAY = batonvm.compile(batonvm.parse("""
    def @main(%x: Tensor[(?, 3), float32], %scale: float32) { (tanh(%x) * %scale, sum(%x)) }
    def @count(%n: int32) -> List[int32] { if (%n <= 0) { Nil } else { Cons(%n, @count(%n - 1)) } }
    def @total(%xs: List[int32]) { @foldl(fn (%a: int32, %b: int32) { %a + %b }, 0, %xs) }
    def @swap[A, B](%pair: (A, B)) { (%pair.1, %pair.0) }
    def @pick(%x: Tensor[(3), int32], %i: int32) { take(%x, %i, mode="fast") }
"""))  # fmt: skip
step = RELAY["main"]


def test_a_relay_function_runs_in_a_loop(executor):
    def decode(x, rounds):
        sums = []
        for _ in range(rounds):
            x, total = step(x, scale=0.5)
            sums.append(total)
        return x, sums

    agrees(decode, (np.ones((2, 3), "float32"), 3), (np.ones((5, 3), "float32"), 0), executor=executor)


def test_data_values_pass_between_models_and_generic_functions_are_instantiated():
    def both(n):
        return RELAY["total"](RELAY["count"](n)), RELAY["swap"]((np.arange(n), np.float32(2)))

    agrees(both, (4,))


def test_a_write_to_a_result_leaves_the_argument():
    def change(x):
        same, _ = RELAY["swap"]((1, x))
        same[0] = 7
        return same

    agrees(change, (np.zeros(2),))


def test_the_model_is_part_of_the_lowered_module():
    module = batonvm.jit(lambda x: step(x, 2)[0] + 1).lower(x := np.ones((1, 3), "float32"))
    np.testing.assert_allclose(batonvm.compile(batonvm.parse(str(module)))["main"](x), np.tanh(x) * 2 + 1, 1e-6)


def test_a_wrong_size_and_a_fault_within_the_model_are_its_errors():
    with pytest.raises(batonvm.ExecutionError, match="axis 1 has the size 4"):
        batonvm.jit(lambda x: step(x, 1.0))(np.ones((2, 4), "float32"))
    with pytest.raises(batonvm.ExecutionError, match="out of bounds") as raised:
        batonvm.jit(lambda i: RELAY["pick"]([1, 2, 3], i) + 1)(5)
    assert raised.value.line == 6


def test_a_wrong_dtype_and_a_saved_executable_are_refused(tmp_path):
    assert "must be Tensor[(?, 3), float32]" in refusal(lambda x: step(x, 1.0), np.ones((2, 3))).message
    RELAY.save(tmp_path / "saved.bvm")
    saved = batonvm.load_executable(tmp_path / "saved.bvm")["main"]
    assert "saved executable" in refusal(lambda x: saved(x, 1.0), np.ones((2, 3), "float32")).message


RELAX = """
@I.ir_module
class Module:
    @T.prim_func
    def double(a: T.handle, b: T.handle):
        n = T.int64()
        x, y = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
        for i in range(n):
            y[i] = x[i] * T.float32(2)

    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_tir(Module.double, (R.add(x, y),), out_sinfo=R.Tensor((n,), "float32"))

    @R.function
    def open(x: R.Tensor):
        return R.add(x, x)
"""


def test_relax_functions_with_kernels_symbols_and_open_ranks(executor):
    model = batonvm.compile(batonvm.parse(RELAX))

    def run(x, y):
        return model["main"](x, y).sum(), model["open"](np.eye(2))

    compiled = agrees(run, (np.ones(3, "float32"),) * 2, (np.ones(7, "float32"),) * 2, executor=executor)
    with pytest.raises(batonvm.ExecutionError, match="must be n = 3"):
        compiled(np.ones(3, "float32"), np.ones(4, "float32"))


def test_an_onnx_model_decodes(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]>
        step (int64[1, n] tokens, float[4, 2] table) => (float[1, 2] mean) {
            rows = Gather(table, tokens)
            mean = ReduceMean <axes = [1], keepdims = 0> (rows)
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "step.onnx")
    table = np.array([[0, 1], [1, 0], [2, 0], [0, 3]], "float32")
    model = batonvm.compile(batonvm.load(tmp_path / "step.onnx", {"table": table}))["main"]

    def generate(tokens, count):
        for _ in range(count):
            tokens = [*tokens, int(model(np.array([tokens]))[0].argmax()) + len(tokens) % 3]
        return tokens, model([[1, 2]])

    agrees(generate, ([3], 6))


def test_a_long_tuple_of_arrays_keeps_its_length():
    params = ", ".join(f"%x{at}: Tensor[(?), float32]" for at in range(40))
    ends = batonvm.compile(batonvm.parse(f"def @main({params}) {{ %x0 + %x39 }}"))["main"]
    agrees(lambda state: ends(*state), (tuple(np.full(2, at, "float32") for at in range(40)),))
