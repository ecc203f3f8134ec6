"""Programs that an export must carry over, each with its arguments."""

from batonvm import ADT, Shape
from support import ROOT, floats, script

X = ADT("X")
SCALE = """
    @T.prim_func
    def scale(a: T.handle, b: T.handle, k: T.int64):
        n = T.int64()
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = A[i] * T.Cast("float32", k)"""

PROGRAMS = {
    "data": ((ROOT / "examples/formula.rly").read_text(), [ADT("Times", (ADT("Plus", (X, ADT("Number", (1,)))), X)), [1, 2, 3]]),
    "generic closures": ((ROOT / "examples/quicksort.rly").read_text(), [[3, 1, 2, 5]]),
    "marks for gradients": ("""
        def @main(%x: Tensor[(2), float32]) { (relax.grad.no_grad(%x), -relax.grad.start_checkpoint(%x + %x)) }""", [floats(2, 3)]),
    "references": ("""
        def @main(%x: Tensor[(2), float32]) {
          let %cell = ref(%x + %x);
          let %bump = fn () { ref_write(%cell, ref_read(%cell) * %x) };
          let %before = ref_read(%cell);
          %bump(); %bump();
          (%before, ref_read(%cell), %bump())
        }""", [floats(2, 3)]),
    "a shared constructor name": ("""
        type A { Leaf(int32), Other } type B { First, Leaf(float32, A) }
        def @main(%b: B) { match (%b) { B.Leaf(%f, A.Leaf(%n)) => (A.Leaf(%n + 1), %f), _ => (Other, 0f) } }""",
        [ADT("Leaf", (1.5, ADT("Leaf", (2,))))]),
    "a type that doubles at each level": ("""
        type Pairs[A] { Here(A), Below(Pairs[(A, A)]) }
        def @nest[A](%x: A, %n: int32) -> Pairs[A] { if (%n == 0) { Here(%x) } else { Below(@nest((%x, %x), %n - 1)) } }
        def @main(%n: int32) { @nest(%n, %n) }""", [2]),
    "no clause": ("def @main(%xs: List[int32]) { let %h = @hd(%xs); 1 }", [[]]),
    "division by zero": ("def @main(%a: int32, %b: int32) { %a / %b }", [1, 0]),
    "what differs": ("""
        def @main(%x: Tensor[(4), float32], %i: Tensor[(2), int32]) {
          (round(%x), take(%x, %i), %i / 2, floor_divide(%i, 2), argmax(%x), reshape(%x, newshape=[-4, 2, -1]))
        }""", [floats(0.5, 2.5, -1.5, 1), [-1, 9]]),
    "comparing bools": ("def @main(%a: Tensor[(2), bool], %b: Tensor[(2), bool]) { (%a == %b, %a != %b) }", [[True, False], [True, True]]),
    "numbers of either kind": (script("""
    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), k: R.Tensor((), "int64")):
        n = T.int64()
        return R.full(R.shape([2]), n, dtype="int64"), R.tril(x, k), R.triu(x, 1)"""), [[[1, 2], [3, 4]], -1]),
    "an empty constant": (script("""
    @R.function
    def main(x: R.Tensor((2, 1), "int32")):
        return R.concat([x, R.const([[], []], "int32")], axis=1), R.const([[]], "int32")"""), [[[1], [2]]]),
    "flattening an empty batch": ("""
        def @main(%x: Tensor[(?, 2, 3), float32], %y: Tensor[(?, ?), float32], %z: Tensor[(0, ?), float32]) {
          (shape_of(reshape(%x, newshape=[0, -1])), shape_of(reshape(%y, newshape=[0, 2, -1])), shape_of(reshape(%z, newshape=[0, -1])))
        }""", [floats().reshape(0, 2, 3), floats().reshape(0, 8), floats().reshape(0, 5)]),
    "one axis for a list": ("def @main(%x: Tensor[(1, 2, 1), float32]) { (squeeze(%x, axis=2), sum(%x, axis=1), argmax(%x, axis=1)) }", [[[[3], [4]]]]),
    "a depthwise weight of unknown shape": ("""
        def @main(%x: Tensor[(1, 2, 1, 1), float32], %w: Tensor[(?, ?, 1, 1), float32]) { nn.conv2d(%x, %w, groups=2, channels=4) }""",
        [floats(1, 10).reshape(1, 2, 1, 1), floats(1, 2, 3, 4).reshape(2, 2, 1, 1)]),
    "attributes that Relax lacks": ("""
        def @main(%x: Tensor[(1, 2, 1, 1), float32], %w: Tensor[(2, 2, 1, 1), float32], %v: Tensor[(2), float32]) {
          (nn.conv2d(%x, %w, groups=2, channels=4), prod(%v, axis=[0], exclude=True))
        }""", [floats(1, 10).reshape(1, 2, 1, 1), floats(1, 2, 3, 4).reshape(2, 2, 1, 1), floats(2, 3)]),
    "a misfit that does not run": ("""
        def @main(%x: Tensor[(3), int32], %y: Tensor[(2), int32], %adds: bool) {
          let %vague: Tensor[(?), int32] = %x;
          if (%adds) { (%vague + %y, concatenate((reshape(%vague, newshape=[2]), %y))) } else { (%y, concatenate((%y, %y))) }
        }""", [[1, 2, 3], [4, 5], False]),
    "unknown sizes": ("""
        def @grow(%x: Tensor[(?, 2), float32]) { concatenate((%x, %x * %x), axis=0) }
        def @main(%x: Tensor[(?, 2), float32], %y: Tensor[(?, ?), float32], %flag: bool) {
          let %z = if (%flag) { @grow(%x) } else { %x };
          let %found = argwhere(%z + %y > 2f);
          (nn.relu(%z), %found * %found, shape_of(%found))
        }""", [[[1, 2], [-3, 0]], [[1]], True]),
    "storage behind a cast": ("""
        def @main(%x: Tensor[(?), float32], %y: Tensor[(2), float32]) {
          let %kept: Tensor[(?), float32] = %y + %y;
          let %held = Some(%y * %y);
          (sum(%y - %y * %y * %y), %kept + %x, %held)
        }""", [floats(1, 1), floats(2, 3)]),
    "temporaries of a branch that does not run": ("""
        def @main(%c: bool, %x: Tensor[(4), float32]) {
          let %y = if (%c) { exp(exp(%x)) } else { if (%c) { tan(tan(%x)) } else { sin(sin(%x)) } };
          cos(cos(%y))
        }""", [False, floats(1, 2, 3, 4)]),
    "a layer in a branch that does not run": (script("""
        def main(c: R.Tensor((), "bool"), x: R.Tensor((2, 2), "float32")):
            if c:
                y = R.linear(x, x, x)
            else:
                y = x
            return R.exp(R.exp(y))"""), [False, [[0, 1], [1, 0]]]),
    "order of unsigned numbers": ("""
        def @main(%x: Tensor[(?, 3), uint64], %y: Tensor[(?), bool]) {
          (argmin(%x, axis=[1]), argmax(%x, axis=[0], select_last_index=True), argmax(%y), argsort(%x, axis=1))
        }""", [[[1, 5, 2], [2**64 - 1, 5, 2**63]], [False, True, True]]),
    "a size that TVM spells otherwise": ("""
        def @main(%x: Tensor[(?), float32], %y: Tensor[(1), float32]) {
          let %longer = concatenate((%x, %y));
          (%longer, exp(concatenate((%longer, %y, %y))))
        }""", [floats(1, 2), floats(3)]),
    "a product that is cast to its factor": (script("""
        def main(x: R.Tensor(("n", "m"), "float32"), y: R.Tensor(("n * m",), "float32")):
            n = T.int64()
            z = R.match_cast(y, R.Tensor((n,), "float32"))
            return R.exp(z)"""), [[[1], [2]], floats(1, 2)]),
    "a false promise of a slice": (script("""
        def main(x: R.Tensor((4,), "float32")):
            return R.strided_slice(x, [0], [-1], [-9], [-1], assume_inbound=True)"""), [floats(1, 2, 3, 4)]),
    "a kernel that uses its input as scratch": (script("""
        @T.prim_func
        def spoil(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32")):
            for i in range(2):
                A[i] = A[i] + 1.0
                B[i] = A[0]""", """
        def main(x: R.Tensor((2,), "float32")):
            y = R.call_tir(Module.spoil, (x,), R.Tensor((2,), "float32"))
            return y, x + x"""), [floats(1, 2)]),
    "shapes that TVM stumbles on": (script("""
        def main(x: R.Tensor(("n",), "float32"), one: R.Tensor((1, 1, 1, 1), "float32")):
            n = T.int64()
            nothing = R.nn.batch_flatten(R.zeros((T.min(n, 0), n), "float32"))
            wide = R.image.resize2d(one / R.const(0.0), (2, 3), coordinate_transformation_mode="align_corners")
            return nothing, wide, R.repeat(R.sum(x), 2)"""), [floats(1, 2), [[[[1]]]]]),
    "awkward names": ('''
        type "T" { "R", "it's \\"x\\"\\n"(int32) }
        def @"lambda"(%"a.b/c:0": int32, %R: int32, %"class": int32) { %"a.b/c:0" + %R * %"class" }
        def @R(%cls: int32) { @"lambda"(%cls, %cls, 2) }
        def @main(%"\\u00e9\\n": int32, %T: int32) { ("it's \\"x\\"\\n"(@R(%"\\u00e9\\n") + %T), "R") }''', [1, 2]),
    "old Relax": (script(SCALE, """
        def main(x: R.Tensor(("n",), "float32"), size: R.Shape(["m"]), k: R.Prim(value="j")):
            n, m, j = T.int64(), T.int64(), T.int64()
            @R.function
            def pad(y: R.Tensor((n,), "float32")):
                return R.concat((y, R.ones((m + j,), "float32")))
            args = (x,)
            alias = pad
            y = R.call_tir(Module.scale, args, out_sinfo=R.Tensor((n,), "float32"), tir_vars=R.shape([m]))
            return pad(y), alias(R.unique(x)), R.ewise_fma(x, x, y), R.shape([j * 2])"""), [floats(3, 1), Shape([2]), 1]),
}  # fmt: skip
