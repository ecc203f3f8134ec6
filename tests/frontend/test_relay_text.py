import batonvm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, refusal, run

SAMPLES = [path.read_text() for path in sorted((ROOT / "benchmarks/workloads").glob("*.rly"))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('#[version = "0.0.5"]\ndef @main() { 1 }', "1"),
        ("v0.0.4\ndef @main() -> (int32) { ();; 2 }", "2"),
        ("v0.0.4\nlet %x = 3; %x", "3"),
        ("fn () { 4 }", "4"),
        ("def @main() /* a /* nested */ comment */ { 5 // é\n }", "5"),
        (
            "def @main() { (3000000000, 1i16, 1.5, 1e-05f, 2f64, -inff, 255u8) }",
            "(3000000000, 1, 1.5, 1e-05, 2.0, -inf, 255)",
        ),
        ("def @main() { let %y = let %a = 1; %1 = %a + 1; %1 * 3; %y + 1 }", "7"),
        ("def @main() { let %a.0 = 1; let %a = (2, (3, 4)); let %n/x:0 = 5; (%a.0, %a.1.1, %n/x:0) }", "(1, 4, 5)"),
        ("def @f() { %0 = 1; %0 } def @main() { %0 = 2; (%0, @f()) }", "(2, 1)"),
        ("def @main() { %0 = add; %0(1, 2) }", "3"),
        ("def @main() { if (False) { 1 } else if (True) { 2 } else { 3 } }", "2"),
        ("def @main() { let %r: ref(int32) = ref(1); (%r := %r^ + 1); %r^ }", "2"),
        ("def @main() { let %f: fn [A](A) -> A = @id; (%f(1), %f(True)) }", "(1, True)"),
        ("extern type Handle def @main() { let %x: meta[IncompleteType][0] = Later(); %x } type T { Later, }", "Later"),
        ("type A { X(int32) } type B { X } def @main() { (A.X(1), B.X) }", "(X(1), X)"),
    ],
)
def test_accepted_text(text, expected):
    assert run(text, executor="debug") == expected
    assert batonvm.parse(batonvm.parse(text).astext()) == batonvm.parse(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("let %y = 1 %y", "expected `;` after this binding"),
        ("%nn", "`%nn` is not bound\n"),
        ("@lenght(Nil)", "did you mean `@length`?"),
        ("multipy(1, 2)", "did you mean `multiply`?"),
        ("sum(%n, axes=[0])", "did you mean `axis`?"),
        ('sum(%n, keepdims="yes")', "`keepdims` must be True or False"),
        ("cast(%n)", "the attribute `dtype` is missing"),
        ("let %f = add; 1", "the operator `add` is not a value"),
        ("%n/2", "division needs spaces"),
        ("300i8", "300 is not a value of int8"),
        ("fn (%x: Lst[int32]) { 1 }", "did you mean `List`?"),
        ("fn (%x: List) { 1 }", "`List` takes 1 type argument, but is given 0"),
        ("fn (%x: Tensor[(2), complex64]) { 1 }", "complex64 is not supported"),
        ("fn (%x, %x) { 1 }", "bound twice"),
        ("meta[relay.Constant][0]", "metadata section, which this text lacks"),
        ("1 /* open", "never closed"),
        ("1 $ 2", "`$` has no meaning"),
    ],
)
def test_refused_text(line, cause):
    error = refusal(f"def @main(%n: int32) {{\n  {line}\n}}")
    assert (error.line, cause in str(error)) == (2, True), error


def test_an_error_marks_its_place():
    marked = "<text>:2:7: `%y` is not bound\n 2 |   1 + %y // \\x1b[2J\n   |       ^^"
    assert str(refusal("def @main() {\n  1 + %y // \x1b[2J\n}")) == marked


@pytest.mark.parametrize(
    "saved",
    [lambda t: t.replace("\n", "\r\n"), lambda t: "\ufeff" + t, lambda t: "\n\n// naïve\n" + t.replace("\n", "\n\n")],
    ids=["crlf", "byte-order mark", "blank lines"],
)
def test_a_file_as_editors_save_it(saved, tmp_path):
    path = tmp_path / "mon modèle.rly"
    path.write_bytes(saved(SAMPLES[0]).encode())
    assert batonvm.load(path) == batonvm.parse(SAMPLES[0]) == batonvm.parse(saved(SAMPLES[0]))


@settings(max_examples=40)
@given(
    st.sampled_from(["float16", "float32", "float64", "uint64", "int8"]),
    st.binary(min_size=16, max_size=16),
    st.text(min_size=1, max_size=8),
)
def test_constants_and_names_read_back_exactly(dtype, content, name):
    values = np.frombuffer(content, dtype)
    quoted = "".join(f"\\u{ord(c):04x}" if ord(c) < 128 else c for c in name)
    text = f'def @main(%scalar, %tensor, %"{quoted}!": int32) {{ (%scalar, %tensor) }}'
    module = batonvm.parse(batonvm.parse(text, params={"scalar": values[0], "tensor": values}).astext())
    scalar, tensor = batonvm.create_executor(module, "debug")["main"](**{f"{name}!": 1})
    assert (scalar.tobytes(), tensor.tobytes()) == (values[0].tobytes(), content)
