import batonvm
import pytest
from batonvm.api import unwrap
from support import refusal


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def @main(%x: Tensor[(?, 1), int8], %y: Tensor[(3), int8]) { %x < %y }", "Tensor[(?, 3), bool]"),
        ("def @main(%x: Tensor[(?), int8], %y: Tensor[(3), int8]) { %x + %y }", "Tensor[(3), int8]"),
        ("def @main[A](%xs: List[A]) { @map(Some, %xs) }", "List[Option[A]]"),
        ("def @main() { @f(2f) } def @f(%x) { %x * %x }", "float32"),
        ("def @main() { let %f = fn (%p) { %p.1 + %p.1 }; %f((True, 1i64)) }", "int64"),
        (
            "def @main[A](%x: A) { @g(%x, 1) } def @g[B](%y: B, %n: int32) { if (%n == 0) { Some(%y) } else { @main(%y) } }",
            "Option[A]",
        ),
        (
            "def @main(%x: Tensor[(2, 5), float32], %w) { (nn.dense(%x, %w, units=3), %w) }",
            "(Tensor[(2, 3), float32], Tensor[(3, 5), float32])",
        ),
    ],
)
def test_inferred_result(text, expected):
    assert str(unwrap(batonvm.parse(text)).functions["main"].result_type) == expected


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("%n + 1f", "the operands are int32 and float32"),
        ("if (%n) { 1 } else { 2 }", "the condition must be bool, but it is int32"),
        ("if (True) { 1 } else { (1, 2) }", "must be int32, but it is (int32, int32)"),
        ("@main(%n, 1)", "`@main` takes 1 argument, but is given 2"),
        ("Cons(1, Cons(2f, Nil))", "field 2 of `Cons` must be List[int32], but it is List[float32]"),
        ("(1, 2).2", "(int32, int32) has no field 2"),
        ("%n(1)", "to be called, `%n` must be"),
        ("let %x: float32 = %n; %x", "the value of `%x` must be float32"),
        ("match (%n) { Nil => 1, _ => 2 }", "the matched value must be List[_], but it is int32"),
        ("match (Some(1)) { Some(%a, %b) => 1, _ => 2 }", "`Some` has 1 field, but the pattern gives it 2"),
        ("fn (%f) { %f(%f) }", "contains itself"),
        ("fn [A](%x: A) -> int32 { %x }", "must be int32, but it is A"),
        ("fn [A](%x: A) { %x + %x }", "an operand must be a tensor, not A"),
        ("let %f = fn (%x) { %x + %x }; 1", "cannot be inferred"),
        ("let %r = ref(Nil); let %f = fn [A](%x: A) { ref_write(%r, Cons(%x, Nil)) }; 1", "A escapes"),
        ("ref_write(ref(1), 2f)", "the value written must be int32"),
        ("add(%n)", "it takes 2 operands, but is given 1"),
        ("concatenate(%n)", "must be a tuple of tensors"),
        ("exp(%n)", "the dtype must be a float, not int32"),
        ("let %f = fn (%x: int32) { %0 = %x + 1; %0 }; %0", "`%x` is used outside its scope"),
    ],
)
def test_type_error(body, cause):
    error = refusal(f"def @main(%n: int32) {{\n{body}\n}}")
    assert (error.line, cause in error.message) == (2, True), error


@pytest.mark.parametrize(
    ("clauses", "missed"),
    [
        ("(None, _) => 1", "(Some(_), _)"),
        ("(None, _) => 1, (_, Nil) => 2, (_, Cons(_, Nil)) => 3", "(Some(_), Cons(_, Cons(_, _)))"),
        ("(_, Cons(Some(_), _)) => 1, (_, Nil) => 2", "(_, Cons(None, _))"),
        ("", "_"),
    ],
)
def test_a_match_that_misses_a_case_shows_it(clauses, missed):
    error = refusal(f"def @main(%p: (Option[int32], List[Option[bool]])) -> int32 {{\n match (%p) {{ {clauses} }} }}")
    assert (error.line, error.message) == (2, f"this match does not cover {missed}")
