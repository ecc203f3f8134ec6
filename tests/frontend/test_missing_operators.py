"""One refusal names every missing operator, and offers another only for a misspelling."""

import batonvm
import pytest
from saved import every_kind_of_node

RELAY = """def @main(%x: Tensor[(4), float32]) {
  %0 = nn.bitpack(%x, 0.5f, 0, out_dtype="int8");
  let %1: int32 = nn.bitserial_dense(%0, multiplier=1, shift=0);
  nn.bitpack(@other(%1))
}
def @other(%x) { Some(nn.rellu(relay.abs(%x))) }"""
RELAX = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        with R.dataflow():
            y = R.ccl.allgather(R.abs(x))
            z = R.dist.redistribute(y, lambda i: i)
            R.output(z)
        return z

    @R.function
    def other(x: R.Tensor((4,), "float32")):
        return R.ccl.allreduce(x)
"""


def refusal(text):
    with pytest.raises(batonvm.CompileError) as caught:
        batonvm.parse(text)
    return caught.value


def listed(error):
    return [line.strip() for line in str(error).splitlines()[1:]]


def test_all_that_a_relay_program_lacks_are_listed():
    assert (error := refusal(RELAY)).line == 2
    assert listed(error) == [
        "`nn.bitpack`: lines 2, 4",
        "`nn.bitserial_dense`: line 3",
        "`nn.rellu`: line 6; did you mean `nn.relu`?",
    ]


def test_all_that_a_relax_module_lacks_are_listed():
    assert (error := refusal(RELAX)).line == 6
    assert listed(error) == [
        "`R.ccl.allgather`: line 6",
        "`R.dist.redistribute`: line 7",
        "`R.ccl.allreduce`: line 13",
    ]


def test_all_that_a_saved_module_lacks_are_listed():
    text = every_kind_of_node().replace('"sum"', '"nn.bitpack"').replace('"add"', '"nn.bitserial_dense"')
    assert sorted(line.partition(":")[0] for line in listed(refusal(text))) == ["`nn.bitpack`", "`nn.bitserial_dense`"]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        *[(name, None) for name in ("qnn.relu", "nn.selu", "nn.elu", "unsqueeze", "nn.conv4d", "nn.bitserial_dense")],
        *[(name, "nn.relu") for name in ("relu", "nn.rleu", "nn.ReLU")],
        ("nn.sigmoid", "sigmoid"),
        ("nn.maxpool2d", "nn.max_pool2d"),
        ("substract", "subtract"),
    ],
)
def test_only_a_misspelling_gets_a_suggestion(name, meant):
    hint = refusal(f"def @main(%x: float32) {{ {name}(%x) }}").help
    assert hint == f"did you mean `{meant}`?" if meant else "did you mean" not in hint


@pytest.mark.parametrize(
    "text", ["def @main(%x: int4) { %x }", "@R.function\ndef main(x: R.Tensor((), 'float8_e5m2')): return x"]
)
def test_a_missing_dtype_is_no_misspelling(text):
    assert "the dtypes are bool, int8" in str(refusal(text))
