import copy
import pickle

import numpy as np
from batonvm import ADT

VALUE = ADT("Pair", (np.array([1.5, 2]), (np.array(3, "int32"), ADT("Nil"))))


def test_repr_evaluates_to_an_equal_value():
    assert repr(VALUE) == "ADT('Pair', (array([1.5, 2. ]), (np.int32(3), ADT('Nil', ()))))"
    assert eval(repr(VALUE), {"ADT": ADT, "array": np.array, "np": np}) == VALUE


def test_copies_are_equal():
    assert pickle.loads(pickle.dumps(VALUE)) == VALUE == copy.deepcopy(VALUE)


def test_differences():
    assert ADT("A", (1,)) != ADT("B", (1,))
    assert ADT("A", (1,)) != ADT("A", (2,))
    assert ADT("A", (1,)) != ADT("A", ([1],))
    assert ADT("A", ((),)) != ADT("A", (ADT("A"),))
