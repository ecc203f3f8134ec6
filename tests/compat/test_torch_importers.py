"""`from_pytorch`, `from_exported_program` and `from_fx`. PyTorch gives the answers."""

import batonvm
import batonvm.compat as tvm
import pytest
from batonvm.compat import relax, relay
from batonvm.compat.contrib import graph_executor
from batonvm.compat.relax.frontend.torch import from_exported_program, from_fx
from onnx_support import assert_same

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # of TorchScript
nn, symbolic_trace = torch.nn, torch.fx.symbolic_trace


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    net, x = nn.Sequential(*layers), torch.randn(2, 3, 6, 6)
    net(x)  # which moves the running statistics off their defaults
    return net.eval(), x, net(x).detach().numpy()


@pytest.fixture(scope="module")
def program(network):
    return torch.export.export(network[0], (network[1],), dynamic_shapes=[{0: torch.export.Dim("batch")}])


def test_a_trace_builds_for_the_graph_executor(network):
    net, x, expected = network
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(net, x), [("input0", x.shape)])
    assert_same(params["0.weight"].numpy(), net[0].weight.detach().numpy())
    runner = graph_executor.GraphModule(relay.build(mod, "llvm", params=params)["default"](tvm.cpu()))
    runner.run(input0=x.numpy())
    assert_same(runner.get_output(0).numpy(), expected)


def test_parser_friendly_names_have_no_dots(network):
    net, x, expected = network
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(net, x), [("x", x.shape)], use_parser_friendly_name=True)
    assert "5_bias" in params
    assert_same(relay.create_executor("debug", mod).evaluate()(x.numpy(), **params).numpy(), expected)


def test_a_script_keeps_its_control_flow_and_an_unread_input():
    def powers(x, unread, count):
        found = []
        for _ in range(int(count)):
            x = x * 2 if bool(x.sum() < 10) else -x
            found.append(x)
        return torch.stack(found)

    infos = [("x", (2,)), ("unread", ((), "float64")), ("count", ((), "long"))]
    mod, _ = relay.frontend.from_pytorch(torch.jit.script(powers), infos)
    args = torch.tensor([1.0, 2.0]), torch.tensor(0.0).double(), torch.tensor(4)
    result = relay.create_executor("vm", mod).evaluate()(*[arg.numpy() for arg in args])
    assert_same(result.numpy(), powers(*args).numpy())


def test_a_trace_knows_the_dtypes_of_its_inputs():
    table, ids = nn.Embedding(1, 2), torch.tensor([0, 0])  # in which 1 is no index
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(table, ids), [("ids", (2,))])
    result = relay.create_executor("debug", mod).evaluate()(ids.numpy(), **params)
    assert_same(result.numpy(), table(ids).detach().numpy())


@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_trace_is_imported_quietly(capfd):
    layer, x = nn.TransformerEncoderLayer(4, 2, 8).eval(), torch.randn(3, 1, 4)
    mod, params = relay.frontend.from_pytorch(torch.jit.trace(layer, x), [("tokens", x.shape)])
    assert "self_attn.in_proj_weight" in params
    result = relay.create_executor("debug", mod).evaluate()(tokens=x.numpy(), **params)
    assert_same(result.numpy(), layer(x).detach().numpy())
    assert capfd.readouterr().out == ""


def test_a_program_takes_its_parameters_in_order_and_gives_a_tuple(network, program):
    net, x, expected = network
    mod, params = relax.frontend.detach_params(from_exported_program(program, keep_params_as_input=True))
    assert [param.name_hint for param in mod["main"].params][1:3] == ["p_0_weight", "p_0_bias"]
    assert mod["main"].attrs["num_input"] == 1
    assert_same([each.numpy() for each in params["main"]], [each.detach().numpy() for each in net.parameters()])
    machine = relax.VirtualMachine(tvm.compile(relax.get_pipeline("zero")(mod), "llvm"), tvm.cpu())
    (result,) = machine["main"](tvm.nd.array(x.numpy()), *params["main"])
    assert_same(result.numpy(), expected)


def test_a_program_keeps_a_dynamic_size_and_can_give_its_one_result_alone(network, program):
    _, x, expected = network
    mod = from_exported_program(program, unwrap_unit_return_tuple=True)
    assert_same(batonvm.create_executor(mod, "debug")["main"](x[:1].numpy()), expected[:1])


def run(mod, *args):
    return batonvm.create_executor(mod, "debug")["main"](*[arg.numpy() for arg in args])


def test_an_fx_graph_takes_its_parameters_by_name_and_keeps_a_size_open(network):
    net, x, expected = network
    imported = from_fx(symbolic_trace(net), [(("batch", 3, 6, 6), "float32")], keep_params_as_input=True)
    mod, params = relax.frontend.detach_params(imported)
    assert [param.name_hint for param in mod["main"].params][:3] == ["inp_0", "0.bias", "0.weight"]
    assert mod["main"].attrs["num_input"] == 1
    machine = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    assert_same(machine["main"](tvm.nd.array(x[:1].numpy()), *params["main"]).numpy(), expected[:1])


def first_rows(x):
    return x[:2] if x.shape[0] > 2 else -x


torch.fx.wrap(first_rows)


@pytest.mark.parametrize("rows", [3, "rows"])
def test_an_fx_graph_has_methods_sizes_fields_and_writes(rows):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.attention = nn.Parameter(torch.randn(4)), nn.MultiheadAttention(4, 2)

        def forward(self, x, factor=2):
            y = x.view(x.size(0), -1) * self.scale
            y[:, 1:].mul_(factor)
            return y.max(dim=1).indices, self.attention(y, y, y)[0] / x.shape[0], first_rows(y)

    model = Model().eval()
    mod = from_fx(symbolic_trace(model), [((rows, 2, 2), torch.float32)])
    for x in [torch.randn(count, 2, 2) for count in ([3] if rows == 3 else [2, 5])]:
        assert_same(list(run(mod, x)), [each.detach().numpy() for each in model(x)])


def test_an_fx_graph_keeps_a_tuple_of_one_unless_it_is_unwrapped():
    graph, info, x = symbolic_trace(lambda x: (-x,)), [((2,), "int64")], torch.tensor([1, 2])
    assert [each.tolist() for each in run(from_fx(graph, info, no_bind_return_tuple=True), x)] == [[-1, -2]]
    assert run(from_fx(graph, info, unwrap_unit_return_tuple=True), x).tolist() == [-1, -2]


def test_custom_converters_of_relax_take_the_place_of_ours():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.leaky = nn.LeakyReLU(3.0)

        def forward(self, x, y):
            return torch.add(x, y).abs() + self.leaky(y)

    def subtract(node, importer):
        return importer.block_builder.emit(relax.op.subtract(*importer.retrieve_args(node)))

    def scale(node, importer):
        return importer.env[node.args[0]] * relax.const(importer.named_modules[node.target].negative_slope)

    x, y = torch.tensor([1.0, 7.0]), torch.tensor([2.0, 3.0])
    converters = {"add": subtract, nn.LeakyReLU: scale}
    mod = from_fx(symbolic_trace(Model()), [(("n",), "float32")] * 2, custom_convert_map=converters)
    assert run(mod, x, y).tolist() == [1 - 6, 4 - 9]
    mod = from_exported_program(torch.export.export(Model(), (x, y)), custom_convert_map={"add.Tensor": subtract})
    assert run(mod, x, y)[0].tolist() == [1 - 2, 4 - 3]
    with pytest.raises(tvm.TVMError, match="must give a Relax value, not a NoneType"):
        from_fx(symbolic_trace(Model()), [((2,), "float32")] * 2, custom_convert_map={"abs": lambda node: None})


def test_a_custom_converter_of_relay_gets_expressions_and_dtypes():
    def model(x):
        view = x.clone()[0]
        view.relu_()
        low, high = torch.aminmax(torch.cat([view, x[1]]), dim=0)
        return high - low

    def joined(inputs, types):
        assert (types, inputs[1]) == (["ListType", "int32"], 0)
        return relay.concatenate([inputs[0][0], relay.nn.bias_add(inputs[0][1], inputs[0][0], 0)], 0)

    converters = {
        "aten::relu_": lambda inputs, types: inputs[0] * relay.const(10, types[0]),
        "aten::cat": joined,
        "aten::aminmax": lambda inputs, types: (relay.min(inputs[0]), relay.sum(inputs[0])),
    }
    mod, _ = relay.frontend.from_pytorch(torch.jit.script(model), [("x", (2, 2))], converters)
    assert run(mod, torch.tensor([[1.0, 2.0], [3.0, 4.0]])) == 10 + 20 + 13 + 24 - 10
    assert "nn.bias_add(" in mod.astext()


def test_what_cannot_be_imported_is_refused(network):
    net, x, _ = network
    trace, graph, inputs = torch.jit.trace(net, x), symbolic_trace(net), [("x", x.shape)]
    for message, attempt in {
        "expected a TorchScript module, but got a Sequential": lambda: relay.frontend.from_pytorch(net, inputs),
        "expected an ExportedProgram, but got a Sequential": lambda: from_exported_program(net),
        "the model has 1 input": lambda: relay.frontend.from_pytorch(trace, []),
        r"an input is \(name, shape\)": lambda: relay.frontend.from_pytorch(trace, [("x", (-1, 3, 6, 6))]),
        "`custom_convert_map` must be a dict": lambda: relay.frontend.from_pytorch(trace, inputs, {"aten::relu": 1}),
        "expected a GraphModule, but got a Sequential": lambda: from_fx(net, [(x.shape, "float32")]),
        "the model has 1 input, and `input_info` lists 0": lambda: from_fx(graph, []),
        r"an input is \(shape, dtype\)": lambda: from_fx(graph, [((-1, 3), "float32")]),
        "`Conv2d`.*channel": lambda: from_fx(graph, [((2, 4, 6, 6), "float32")]),
        "`Dropout`.*random": lambda: from_fx(symbolic_trace(nn.Sequential(nn.Dropout())), [((2,), "float32")]),
        "`aten::_convolution`.*channel": lambda: relay.frontend.from_pytorch(trace, [("x", (2, 4, 6, 6))]),
    }.items():
        with pytest.raises(tvm.TVMError, match=message):
            attempt()
