"""Whole layers of `torch.nn`, and arithmetic whose rules are PyTorch's own."""

import math

import batonvm
import numpy as np
import pytest
from torch_support import ROUTES, assert_agrees, assert_refused, grid, imported, torch

nn, F = torch.nn, torch.nn.functional
SPECIAL = torch.tensor([0.0, -0.0, 0.1, -0.5, 1, -1, 2.5, -7, 30, -120, 1e30, 1e-30, math.inf, -math.inf, math.nan])
UNARY = "abs sign signbit round floor relu sigmoid tanh expm1 log1p log2 erfc sqrt rsqrt reciprocal nan_to_num frac"
BINARY = "floor_divide remainder fmod atan2 pow maximum fmin hypot copysign logaddexp xlogy logical_xor"
ACTIVATIONS = "logsigmoid softplus elu selu celu gelu silu mish hardswish hardsigmoid relu6 leaky_relu softsign"


def test_special_values():
    def model(x):
        pairs = [getattr(torch, name)(x[:, None], x) for name in BINARY.split()]
        activations = [getattr(F, name)(x[x.isfinite()]) for name in ACTIVATIONS.split()]
        return *[getattr(torch, name)(x) for name in UNARY.split()], *pairs, *activations, x.clamp(-1, 1), x**0.5

    assert_agrees(model, SPECIAL, routes="traced")


def integers(a, b):
    quotients = a // b, a % b, torch.fmod(a, b), torch.div(a, b, rounding_mode="trunc"), a / b
    return quotients, a >> 1, a << b.abs(), a * 0.5, a**2, a.to(torch.uint8) + 200, a.int() * b[0]


def truths(a, b):
    mask = a != 0
    return (
        mask.cumsum(0),
        mask.sum(),
        mask + (b > 0),
        mask * 2.5,
        ~mask,
        mask.prod(),
        torch.where(mask, 1, 0.5),
        mask.max(),
    )


@pytest.mark.parametrize("model", [integers, truths])
def test_integers_and_truths_follow_pytorch(model):
    assert_agrees(model, torch.tensor([-7, 7, 0, -(2**40), 5]), torch.tensor([2, -2, 3, 7, -5]))


class Image(nn.Module):
    def __init__(self):
        super().__init__()
        first = nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4)
        second = nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.ConvTranspose2d(4, 8, 3, 2), nn.InstanceNorm2d(8)
        self.layers = nn.Sequential(*first, *second, nn.PixelShuffle(2), nn.BatchNorm2d(2), nn.Hardswish(True))

    def forward(self, x):
        y = self.layers(x)
        sizes = F.interpolate(y, scale_factor=2.0), F.interpolate(y, (7, 9), mode="bicubic", antialias=True)
        blend = F.interpolate(y, scale_factor=0.7, mode="bilinear")
        return sizes, blend, F.avg_pool2d(y, 3, 2, 1, True, divisor_override=2), F.adaptive_avg_pool2d(y, (3, 2))


class Text(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.table, self.norm = nn.Embedding(9, 8), nn.RMSNorm(8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=batch_first)
        self.axis = int(batch_first)

    def forward(self, tokens):
        x = self.layer(self.table(tokens).transpose(1, self.axis), src_key_padding_mask=tokens == 0)
        heads = x.transpose(1, self.axis).unflatten(2, (2, 4)).transpose(1, 2)
        y = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return F.log_softmax(y.transpose(1, 2).flatten(2), -1)[:, -1]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2)
        self.gru, self.rnn = nn.GRU(4, 3, bias=False), nn.RNN(3, 2, nonlinearity="relu")

    def forward(self, x):
        y, state = self.lstm(x)
        return self.rnn(self.gru(y)[0]), state


TOKENS, MORE_TOKENS = torch.tensor([[1, 2, 3, 0], [4, 5, 0, 0]]), torch.arange(1, 16).reshape(3, 5) % 9
NETWORKS = {
    "image": (Image, grid(2, 3, 8, 9), grid(3, 3, 11, 7)),
    "text": (lambda: Text(True), TOKENS, MORE_TOKENS),
    "text by steps": (lambda: Text(False), TOKENS, MORE_TOKENS),
    "recurrent": (Recurrent, grid(2, 5, 3), -grid(2, 5, 3)),
}


@pytest.mark.parametrize("route", [*ROUTES, "dynamic"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_equals_eager(name, route):
    torch.manual_seed(0)
    make, x, other = NETWORKS[name]
    executors = ["vm"] if route in ("traced", "dynamic") else ["debug"]
    assert_agrees(make().eval(), x, routes=route, also=[(other,)] * (route == "dynamic"), executors=executors)


def test_attention_becomes_one_operator():
    assert str(imported("exported", Text(False).eval(), TOKENS)[0]).count("R.nn.attention") == 2


def test_a_query_that_sees_no_key_gets_zeros():
    def model(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask), F.scaled_dot_product_attention(x[0], x[0], x[0], mask)

    assert_agrees(model, grid(1, 2, 3, 4), torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 1]]).bool())


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, bidirectional=True)

    def forward(self, x, lengths):
        y, state = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return nn.utils.rnn.pad_packed_sequence(y, padding_value=9.0), state


def test_packed_sequences():
    x, also = grid(5, 3, 3), [(grid(5, 3, 3), torch.tensor([1, 5, 5]))]
    assert_agrees(Packed(), x, torch.tensor([2, 4, 1]), routes=["traced", "scripted"], also=also)


def spectrogram(x):
    spectrum = torch.stft(x, 8, 4, window=torch.hann_window(8), return_complex=True)
    turned = torch.view_as_complex(x.reshape(2, -1, 2)) * torch.polar(torch.ones(16), torch.arange(16.0))
    return spectrum.abs(), torch.view_as_real(turned), torch.fft.irfft(torch.fft.rfft(x) / 2j)


def test_complex_numbers_on_the_way():
    assert_agrees(spectrogram, grid(2, 32), routes=["traced", "exported"])
    assert_refused("gives a complex tensor", lambda x: torch.fft.fft(x), grid(4), routes="traced")


@pytest.mark.filterwarnings("ignore")
def test_a_statically_quantized_trace():
    torch.manual_seed(0)
    tools, x = torch.ao.quantization, grid(2, 3, 8, 8)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 5)
    model = nn.Sequential(tools.QuantStub(), *layers, tools.DeQuantStub()).eval()
    model.qconfig = tools.get_default_qconfig()
    tools.prepare(model, inplace=True)(x)
    assert_agrees(tools.convert(model), x, routes="traced")


@pytest.mark.filterwarnings("ignore")
def test_a_module_that_was_frozen_or_saved(tmp_path):
    import batonvm
    from batonvm.compat import relay
    from onnx_support import assert_same

    model, x = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU()).eval(), grid(2, 3, 5)
    torch.jit.script(model).save(tmp_path / "model.pt")
    for script in (torch.jit.freeze(torch.jit.trace(model, x)), torch.jit.load(tmp_path / "model.pt")):
        module, params = relay.frontend.from_pytorch(script, [("x", x.shape)])
        result = batonvm.create_executor(module, "debug")["main"](
            x.numpy(), *[each.numpy() for each in params.values()]
        )
        assert_same(result, model(x).detach().numpy())


def test_the_operators_of_torchvision():
    operators = pytest.importorskip("torchvision.ops")
    boxes = torch.tensor([[0, 0, 4, 4], [1, 0, 5, 4], [3, 3, 7, 6], [0, 0, 4, 4.5]])

    def model(x, boxes):
        kept = operators.nms(boxes, x[0, 0, 0, :4], 0.5)
        return kept, operators.roi_align(x, [boxes], (2, 3), 0.9), operators.roi_align(x, [boxes], 2, 1.0, 2, True)

    assert_agrees(model, grid(1, 2, 7, 8), boxes, routes="traced")


@pytest.mark.parametrize("route", ["traced", "exported"])
def test_a_model_in_bfloat16(route):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4)).eval().bfloat16()
    module, weights = imported(route, model, x := grid(3, 8).bfloat16())
    result = batonvm.create_executor(module)["main"](x, *weights)
    assert result.dtype.name == "bfloat16"
    np.testing.assert_allclose(result.astype("float32"), model(x).detach().float().numpy(), atol=2e-2)
