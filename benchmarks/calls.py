"""What a call and an update cost. Each function gives our side and then the one that it is measured against."""

import batonvm
import numpy as np
from batonvm import ADT

TREE = """
type Bin { Tip, Fork(Bin, int32, Bin) }
def @grow(%depth: int32) -> Bin { if (%depth == 0) { Tip } else { Fork(@grow(%depth - 1), %depth, @grow(%depth - 1)) } }
def @top(%t: Bin) -> int32 { match (%t) { Tip => 0, Fork(_, %label, _) => %label } }
def @keeper(%depth: int32) { let %t = @grow(%depth); fn (%k: int32) { @top(%t) + %k } }
def @main(%t: Bin) -> int32 { @top(%t) }
"""
ROWS = """
def @fill(%table: Tensor[(?, 128), float32], %i: int32) -> Tensor[(?, 128), float32] {
  if (%i == 0) { %table } else {
    let %row = tanh(take(%table, mod(%i - 1, 64), axis=0) + 1f);
    @fill(scatter_nd(%table, reshape(mod(%i, 64), newshape=[1, 1]), expand_dims(%row, axis=0), mode="update"), %i - 1)
  }
}
def @main(%table: Tensor[(?, 128), float32]) { sum(@fill(%table, 20000)) }
"""
GROWING = """
def @main(%rows: Tensor[(?, 128), float32], %i: int32) -> Tensor[(?, 128), float32] {
  if (%i == 0) { %rows } else {
    @main(concatenate((%rows, full(cast(%i, dtype="float32"), shape=[1, 128], dtype="float32")), axis=0), %i - 1)
  }
}
"""


def compiled(text):
    return batonvm.compile(batonvm.parse(text))


def sum_of(count):
    """A sum of small arrays, against ONNX Runtime."""
    import onnx.parser
    import onnxruntime

    names, arrays = [f"x{i}" for i in range(count)], [np.full(16, i, "float32") for i in range(count)]
    main = compiled(
        f"def @main({', '.join(f'%{x}: Tensor[(16), float32]' for x in names)}) "
        f"{{ -({' + '.join('%' + x for x in names)}) }}"
    )["main"]
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g ({", ".join("float[16] " + x for x in names)})'
        f" => (float[16] y) {{ s = Sum({', '.join(names)}) y = Neg(s) }}"
    )
    session, feed = onnxruntime.InferenceSession(model.SerializeToString()), dict(zip(names, arrays, strict=True))
    np.testing.assert_array_equal(main(*arrays), session.run(None, feed)[0])
    return (lambda: main(*arrays)), (lambda: session.run(None, feed))


def grow(depth):
    return ADT("Fork", (grow(depth - 1), depth, grow(depth - 1))) if depth else ADT("Tip", ())


def tree_in():
    """Passing a tree, against visiting it once in Python."""

    def visit(t):
        return visit(t.fields[0]) + visit(t.fields[2]) + 1 if t.fields else 0

    main, tree = compiled(TREE)["main"], grow(13)
    return (lambda: main(tree)), (lambda: visit(tree))


def tree_out():
    """Getting a tree back and reading all of it, against building and reading it in Python."""

    def visit(t):
        return visit(t.fields[0]) + visit(t.fields[2]) + 1 if t.fields else 0

    main = compiled(TREE)["grow"]
    return (lambda: visit(main(13))), (lambda: visit(grow(13)))


def kept_closure():
    """Calling a returned closure that holds 16,000 nodes, against one that holds 1."""
    keeper = compiled(TREE)["keeper"]
    large, small = keeper(14), keeper(1)
    assert (large(1), small(1)) == (15, 2)
    return (lambda: large(1)), (lambda: small(1))


def row_updates():
    """20,000 updates of one row in a table of 1,024 rows, against one of 64."""
    main, large, small = compiled(ROWS)["main"], np.zeros((1024, 128), "float32"), np.zeros((64, 128), "float32")
    np.testing.assert_allclose(main(large), main(small), 1e-4)
    return (lambda: main(large)), (lambda: main(small))


def appended_rows():
    """Appending 4,000 rows one at a time, against ten runs that append 400."""
    main, empty = compiled(GROWING)["main"], np.zeros((0, 128), "float32")
    np.testing.assert_array_equal(main(empty, 3)[:, 0], [3, 2, 1])
    return (lambda: main(empty, 4000)), (lambda: [main(empty, 400) for _ in range(10)])
