"""Attributes and shapes that the operators which move data refuse while checking types."""

import re

import batonvm
import pytest

PARAMS = "%x: Tensor[(2, 3), float32], %any: Tensor[(?), int64]"
REFUSALS = {
    "reshape(%x, newshape=[-1, -1])": "only one size",
    "reshape(%x, newshape=[-5])": "-5 is neither a size nor a code",
    "reshape(%x, newshape=[0, -3])": "too few axes for the -3",
    "reshape(%x, newshape=[-4, 2])": "-4 needs two positive sizes",
    "reshape(%x, newshape=[0, -1], allowzero=True)": "could be any size",
    "reshape_like(%x, %x, lhs_begin=3)": "no range of axes",
    "dyn.reshape(%x, %any)": "must have a static length",
    "squeeze(%any)": "`axis` is needed",
    "expand_dims(%x, axis=0, num_newaxis=-1)": "`num_newaxis` must be 0 to",
    "transpose(%x, axes=[0])": "do not fit rank 2",
    "transpose(%x, axes=[0, -2])": "name one axis twice",
    "repeat(%x, repeats=-1, axis=0)": "must not be negative",
    "strided_slice(%x, begin=[0], end=[1], strides=[0])": "a stride must not be 0",
    "strided_slice(%x, begin=[0, 0, 0], end=[1])": "does not fit rank 2",
    "strided_slice(%x, begin=[0], end=[1], axes=[0, 1])": "need an entry for each",
    'broadcast_to(%x, shape=[2, 3], dtype="int8")': "must be the operand's",
    "nn.pad(%x, 0f, pad_width=[[1, 1], [1]])": "must be 2 pairs",
    "nn.pad(%any, 0f, pad_width=[[1, 1]], pad_value=1f)": "both as an operand",
    "nn.dilate(%x, strides=[1, 0])": "must be 2 positive numbers",
    'layout_transform(%x, src_layout="NC", dst_layout="N2c")': '"N2c" is not a layout',
    "nn.space_to_batch_nd(%x, block_shape=[0], paddings=[[0, 0]])": "must be positive",
    'reinterpret(%x, dtype="int8")': "differ in width",
}


@pytest.mark.parametrize(("text", "message"), REFUSALS.items())
def test_refused_by_the_type_checker(text, message):
    with pytest.raises(batonvm.CompileError, match=re.escape(message)):
        batonvm.create_executor(batonvm.parse(f"def @main({PARAMS}) {{ {text} }}"), "debug")
