"""A function of Python's as the argument for a parameter of function type."""

import pickle

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from support import failure, floats, function, script

MAPPING = """def @main(%xs: List[Tensor[(?), float32]],
          %f: fn(Tensor[(?), float32], int32) -> (float32, List[int8])) {
  @map(fn (%x) { %f(%x + %x, 3) }, %xs)
}"""


@pytest.mark.parametrize("is_saved", [False, True])
def test_it_gets_and_gives_values_as_a_call_does(is_saved, executor):
    main = function(MAPPING, executor)
    main = pickle.loads(pickle.dumps(main)) if is_saved else main
    result = main([floats(1, 2), floats(4)], lambda x, n: (float(x.sum()), [int(n)] * len(x)))
    assert [(total, list(ns)) for total, ns in result] == [(6, [3, 3]), (8, [3])]


def test_a_wrong_result_points_at_the_parameter(executor):
    def measure(x, n):
        return 1.0, [1, 1000]

    error = failure(function(MAPPING, executor), [floats(1)], measure)
    assert (error.line, error.message.partition(", expected")[0]) == (2, "the result of `measure`: at result[1][1]")


def test_a_wrong_result_points_at_its_own_parameter_among_several(executor):
    text = """def @another(%f: fn(int32) -> int32) { %f(1) }
    def @main(%f: fn(int32) -> int32,
              %gs: List[fn(int32) -> int32],
              %make: fn() -> fn(int32) -> int32) { %f(1) + @hd(%gs)(2) + %make()(3) }"""
    main = function(text, executor)
    cases = [(str, [abs], lambda: abs), (abs, [str], lambda: abs), (abs, [abs], lambda: str)]
    assert [failure(main, *args).line for args in cases] == [2, 3, 4]


def test_its_exception_ends_the_call(executor):
    main = function(MAPPING, executor)
    with pytest.raises(ZeroDivisionError):
        main([floats(1)], lambda x, n: 1 / 0)
    assert main([], print) == ADT("Nil")


def test_an_execution_error_of_its_own_arrives_as_it_is(executor):
    class RefusedError(batonvm.ExecutionError):
        def __init__(self, code):
            super().__init__(f"refused with {code}")

    refusal, cause = RefusedError(3), KeyError()

    def refuse(x, n):
        raise refusal from cause

    assert failure(function(MAPPING, executor), [floats(1)], refuse) is refusal
    assert (refusal.line, refusal.__cause__) == (2, cause)


def test_it_may_call_the_program_and_the_closures_that_it_is_given(executor):
    main = function(
        "def @main(%n: int32, %f: fn(int32, fn(int32) -> int32) -> int32) { %f(%n, fn (%k) { %k * %n }) }", executor
    )

    def factorial(n, times_n):
        return times_n(main(n - 1, factorial)) if n else 1

    assert main(5, factorial) == 120


def test_a_returned_closure_holds_on_to_it(executor):
    twice = function("def @main(%fs: List[fn(int32) -> int32]) { Some(@compose(@hd(%fs), @hd(%fs))) }", executor)
    assert twice([lambda n: n * 3]).fields[0](2) == 18


def test_its_first_result_settles_a_generic_type(executor):
    main = function("def @main[A, B](%f: fn(A) -> B, %xs: List[A]) { @map(%f, %xs) }", executor)
    assert [x.tolist() for x in main(lambda n: np.full(2, n), [1, 2])] == [[1, 1], [2, 2]]
    assert "expected Tensor[(1), float64]" in failure(main, np.zeros, [1, 2]).message


def test_a_reference_that_it_is_given_is_a_copy(executor):
    main = function(
        "def @main(%f: fn(ref(int32), fn() -> ()) -> int32) { let %r = ref(4); %f(%r, fn () { ref_write(%r, 5) }) }",
        executor,
    )
    assert main(lambda cell, write: cell.value) == 4
    with pytest.raises(batonvm.ExecutionError, match="is a copy, which no call can take"):
        main(lambda cell, write: write())


def test_compare_takes_it():
    module = batonvm.parse(MAPPING)
    assert str(batonvm.compare(module, [floats(1, 2)], lambda x, n: (x.sum(), [1]))) == "debug and vm agree"


def test_relax(executor):
    text = script("""
    @R.function(pure=False)
    def main(load: R.Callable([R.Shape(ndim=1)], R.Tensor(dtype="int32", ndim=1)), bare: R.Any):
        x = load(R.shape([3]))
        return R.add(x, x)""")
    main = function(text, executor)
    assert main(lambda shape: np.ones(shape, "int32"), None).tolist() == [2, 2, 2]
    assert "parameter `bare`" in failure(main, print, print).message
