import json

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.compat import relay
from batonvm.compat.relay.prelude import Prelude, StaticTensorArrayOps, get_tensor_array_shape
from support import refusal, run

X = np.int32([[1, 2], [3, 4], [5, 6]])
OF_ANY_SHAPE = """def @main(%x: Tensor[(3, 2), int32], %at: Tensor[(2), int32]) {
  let %rows = @tensor_array_unstack_tensor2_int32(%x);
  let %whole: tensor_int32_t[] = @tensor_array_stack_int32(%rows);
  (
    @tensor_array_gather_int32(%rows, %at),
    @tensor_array_concat_int32(@tensor_array_scatter_int32(%rows, %at, %rows)),
    @tensor_array_split_int32(@tensor_array_int32(3), %whole, %at)
  )
}"""
OF_ONE_SHAPE = """def @main(%x: Tensor[(3, 2), int32], %at: Tensor[(2), int32]) {
  let %rows = @tensor_array_unstack_int32_3_2(%x);
  let %pieces = @tensor_array_split_int32_3_2(@tensor_array_int32_any_2(2), tensor_constructor_int32_3_2(%x), %at);
  let %one = @tensor_array_write_int32_scalar(@tensor_array_int32_scalar(1), 0, tensor_constructor_int32_scalar(7));
  (
    @tensor_get_data_int32_any_2(@tensor_array_gather_int32_2(%rows, %at)),
    @tensor_get_data_int32_any_2(@tensor_array_concat_int32_any_2(%pieces)),
    @tensor_get_data_int32_1(@tensor_array_stack_int32_batch1_scalar(%one))
  )
}"""


@pytest.mark.parametrize("executor", ["debug", "vm"])
def test_arrays_of_any_shape(executor):
    pieces = "Cons(tensor2_int32([[1, 2], [3, 4]]), Cons(tensor2_int32([]), Cons(tensor_nil_int32, Nil)))"
    expected = f"(tensor2_int32([[5, 6], [1, 2]]), tensor1_int32([3, 4, 3, 4, 1, 2]), {pieces})"
    assert run(OF_ANY_SHAPE, X, np.int32([2, 0]), executor=executor) == expected


@pytest.mark.parametrize("executor", ["debug", "bytecode"])
def test_arrays_of_one_shape_print_read_back_and_export(executor):
    module = batonvm.parse(OF_ONE_SHAPE)
    for text in [module.astext()] + [batonvm.to_relax(module)] * (executor == "debug"):
        assert run(text, X, np.int32([1, 2]), executor=executor) == "([[3, 4], [5, 6]], [[1, 2], [3, 4], [5, 6]], [7])"


def test_an_unwritten_element_fails_at_the_call(executor):
    with pytest.raises(batonvm.ExecutionError, match="@tensor_get_data_int8_2 failed: an element is not written"):
        run("def @main() { @tensor_get_data_int8_2(@hd(@tensor_array_int8_2(1))) }", executor=executor)


def test_a_text_may_carry_some_definitions_and_name_others():
    text = """type static_tensor_int32_2_t { tensor_nil_int32_2, tensor_constructor_int32_2(Tensor[(2), int32]), }
    def @tensor_array_int32_2(%x: int32) -> List[static_tensor_int32_2_t[]] { Cons(tensor_nil_int32_2, Nil) }
    def @main() { @tensor_array_read_int32_2(@tensor_array_int32_2(0), 0) }"""
    assert run(text, executor="debug") == "tensor_nil_int32_2"
    assert set(unwrap(batonvm.parse(text)).types) == {"List", "static_tensor_int32_2_t"}


@pytest.mark.parametrize("name", ["tensor_take_int32_scalar", "tensor_get_data_int32", "tensor_array_int32_batch1"])
def test_a_name_outside_the_families_is_not_defined(name):
    assert f"`@{name}` is not defined" in refusal(f"def @main() {{ @{name} }}").message


def test_an_expression_that_was_saved_alone_finds_the_prelude():
    nodes = [
        {"type_key": ""},
        {"type_key": "relay.Call", "attrs": {"op": "2", "args": "3", "attrs": "0"}},
        {"type_key": "GlobalVar", "attrs": {"name_hint": "tensor_array_concat_float32"}},
        {"type_key": "Array", "data": [4]},
        {"type_key": "relay.Call", "attrs": {"op": "5", "args": "7", "attrs": "0"}},
        {"type_key": "relay.Constructor", "attrs": {"name_hint": "Nil", "belong_to": "6"}},
        {"type_key": "GlobalTypeVar", "attrs": {"name_hint": "List"}},
        {"type_key": "Array"},
    ]
    saved = json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": [], "attrs": {"tvm_version": "0.19.0"}})
    assert run(saved, executor="debug") == "tensor_nil_float32"


def test_the_builders_of_tvm():
    prelude, x = Prelude(), relay.var("x", shape=(3, 2), dtype="int32")
    arrays = StaticTensorArrayOps(prelude, "int32", [relay.Any(), 2])
    arrays.register()
    arrays.define_tensor_array_split([3, 2], [2], force_update=True)
    value = prelude.get_tensor_ctor_static("tensor_constructor", "int32", [3, 2])(x)
    empty = arrays.get_global_var("tensor_array")(relay.const(2))
    pieces = arrays.get_global_var("tensor_array_split")(empty, value, relay.const([1, 2]))
    assert get_tensor_array_shape(pieces, "int32", prelude)[1:] == (2,)
    assert get_tensor_array_shape(prelude.tensor_array_int32(relay.const(1)), "int32", prelude) is None
    last = arrays.get_global_var("tensor_array_read")(pieces, relay.const(1))
    prelude.mod["main"] = relay.Function([x], arrays.get_global_var("tensor_get_data")(last))
    assert relay.create_executor("debug", prelude.mod).evaluate()(tvm.nd.array(X)).numpy().tolist() == [[3, 4], [5, 6]]
