"""What the native functions make of values, and how they say where one is wrong."""

import collections
import dataclasses
import json
import resource

import numpy as np
import pytest
from batonvm import ADT
from batonvm.ir.dtypes import DTYPES, EMULATED_FLOATS, FLOATS, highest, lowest
from support import failure, floats, function, script

TREE = "type Tree[a] { Leaf(a), Fork(Tree[a], int8, Tree[a]), Bare }"


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_keep_their_bits_bare_and_boxed(dtype):
    numbers = (
        [False, True]
        if dtype == "bool"
        else [-0.0, 0.1, 1e-7, 65504.0]
        if dtype in FLOATS
        else [int(lowest(dtype)), int(highest(dtype))]
    )
    main = function(f"def @main(%x: {dtype}, %y: ({dtype},)) {{ (%y.0, %x) }}")
    for number in numbers:
        array = np.array(number, dtype)
        for value in (array, array[()], *[number] * (dtype not in EMULATED_FLOATS)):
            assert [(each.dtype, each.tobytes()) for each in main(value, (value,))] == [(dtype, array.tobytes())] * 2


def test_a_shared_tree_is_not_unfolded():
    main, leaf = function(f"{TREE} def @main(%x: Tree[Tensor[(?), float32]]) {{ %x }}"), floats(1, 2)
    tree = ADT("Fork", (ADT("Leaf", (leaf,)), -3, ADT("Bare")))
    for level in range(100):
        tree = ADT("Fork", (tree, level, tree))
    result = main(tree)
    assert result == tree
    assert result.fields[0] is result.fields[2]


def test_one_object_may_stand_for_values_of_two_types():
    main, pair = function("def @main(%x: (int8,), %y: (int64,)) { (%x, %y) }"), (-1,)
    assert [(part.dtype, part) for (part,) in main(pair, pair)] == [("int8", -1), ("int64", -1)]


def test_large_results_reuse_their_pages():
    main, x = function("def @main(%x: Tensor[(?), int32]) { %x + 1 }"), np.arange(10**7, dtype="int32")
    kept = main(x)
    main(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        main(kept)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 500
    assert np.array_equal(kept, x + 1)


def chain(items, end=ADT("Nil")):  # noqa: B008
    for item in reversed(items):
        end = ADT("Cons", (item, end))
    return end


LEAF, WRONG = ADT("Leaf", ([],)), ADT("Leaf", ([1, 2.5],))


@pytest.mark.parametrize(
    ("type", "value", "path"),
    [
        ("List[int32]", [1] * 617 + [0.5], "x[617]"),
        ("List[int32]", chain([1] * 617 + [0.5]), "x[617]"),
        ("List[int32]", chain([1, 2], [3, 0.5]), "x[3]"),
        ("List[int32]", chain([1, 2], 3), "x[2:]"),
        ("(bool, List[(int8, int8)])", (True, [(1, 2), (3, 400)]), "x[1][1][1]"),
        ("Tree[List[int32]]", ADT("Fork", (LEAF, 1, WRONG)), "x.fields[2].fields[0][1]"),
        ("List[List[int32]]", chain([chain([1]), chain([1, 2, None])]), "x[1][2]"),
    ],
)
def test_an_error_names_the_way_to_the_wrong_part(type, value, path, executor):
    error = failure(function(f"{TREE}\ndef @main(%first: int32, %x: {type}) {{ %first }}", executor), 1, value)
    assert (error.line, error.message.partition(", expected")[0]) == (2, f"parameter `x` of @main: at {path}")


def test_a_long_way_is_shortened():
    tree = WRONG
    for _ in range(100_000):
        tree = ADT("Fork", (tree, 1, LEAF))
    message = failure(function(f"{TREE} def @main(%x: Tree[List[int32]]) {{ 1 }}"), tree).message
    assert ".fields[0]...(99,990 steps)....fields[0]" in message and len(message) < 300


def test_a_value_that_holds_itself_is_refused(executor):
    rose = ADT("Rose", (1, children := []))
    children.append(rose)
    assert "holds itself" in failure(function("def @main(%t: Tree[int32]) { @size(%t) }", executor), rose).message


def test_values_that_share_only_their_fields_are_not_unfolded():
    fields = (ADT("Bare"), 0, ADT("Bare"))
    for _ in range(100):
        fields = (ADT("Fork", fields), 0, ADT("Fork", fields))
    assert function(f"{TREE} def @main(%x: Tree[int32]) {{ 1 }}")(ADT("Fork", fields)) == 1


def test_subclasses_and_names_from_a_file(executor):
    class Node(ADT):
        pass

    pair = collections.namedtuple("pair", "left right")(Node("Leaf", (1,)), ADT(json.loads('"Bare"')))
    main = function(f"{TREE} def @main(%x: (Tree[int32], Tree[int32])) {{ %x }}", executor)
    assert main(pair) == (ADT("Leaf", (1,)), ADT("Bare"))


def test_a_long_list_goes_in_and_is_iterated_over(executor):
    count = 300_000 if executor == "vm" else 3000
    result = function("def @main(%xs: List[int64]) { %xs }", executor)(list(range(count)))
    assert [item.item() for item in result] == list(range(count))
    assert [*ADT("Nil"), *chain([1], [2])] == [1, 2]
    with pytest.raises(TypeError, match="this is a Some"):
        iter(ADT("Some", (1,)))


def test_a_result_works_with_match_and_as_a_dataclass(executor):
    main = function(f"{TREE} def @main() {{ Fork(Leaf((1, 2f)), 3i8, Bare) }}", executor)
    match main():
        case ADT("Fork", (ADT("Leaf", ((one, two),)), three, ADT(constructor="Bare"))):
            seen = [one, two, three]
    assert seen == [1, 2, 3]
    assert dataclasses.replace(main(), constructor="Other").fields[1] == 3


def test_tuples_nest_as_deeply_as_polymorphic_recursion_makes_them():
    main = function("""type Pairs[A] { Here(A), Below(Pairs[(A, A)]) }
    def @nest[A](%x: A, %n: int32) -> Pairs[A] { if (%n == 0) { Here(%x) } else { Below(@nest((%x, %x), %n - 1)) } }
    def @main(%n: int32) { @nest(7, %n) }""")
    value = main(200)
    while isinstance(value, ADT | tuple):
        value = getattr(value, "fields", value)[0]
    assert value == 7


def test_strings_come_back_from_a_closure(executor):
    text = script("""
    def main(x: R.Any):
        @R.function
        def inner():
            return x
        return inner""")
    assert function(text, executor)(("text", None))() == ("text", None)


@pytest.mark.parametrize("length", [0, 1, 256, 257, 1000])
def test_a_list_of_scalars_iterates_whatever_its_length(length, executor):
    numbers = [2**40 + n for n in range(length)]
    assert list(function("def @main(%xs: List[int64]) { @rev(%xs) }", executor)(numbers)) == numbers[::-1]
