"""The words that `plans.py` and `bridge.py` write for the native functions."""

from __future__ import annotations

from enum import IntEnum, auto


class PlanWord(IntEnum):
    """A plan says how values of one type cross. Which words it has depends on its `Takes`."""

    TAKES = 0
    OBJECT = 1  # the plan as Python has it
    LAYOUTS = 2  # as in a context
    INCOMING = 3  # a dict from a constructor's name, a tuple's length or a class to the address of a case
    OUTGOING = 4  # and one from the number of a layout
    TARGET = 5  # of an alias, the plan. Of a scalar or a tensor, the position of its dtype in DTYPES
    DESCRIPTOR = 6  # NumPy's dtype

    HOLDING = 7  # of a tensor
    RANK = 8
    DIMS = 9  # -1 for any size

    BOX = 7  # of a scalar: the immediate or the header that it is boxed with, or 0
    NUMPY_CLASS = 8
    PYTHON_CLASS = 9
    LOWEST = 10
    HIGHEST = 11  # of a float, its bits as a double
    COMES_AS = 12


class CaseWord(IntEnum):
    """A case is the plan for one layout of a type. It starts with the first three words of any plan."""

    GIVES = 3
    HEADER = 4  # without a count, or else the immediate
    NAME = 5  # of a constructor, or the finished value
    KEEPS = 6
    NIL = 7  # of a `Cons` that a Python list may stand for
    READER = 8  # gives the tuple of a value's fields, or of a list's items. Without one the value is that tuple
    COUNT = 9
    FIELDS = 10  # for each, its slot and its plan. The slot of an immediate's payload is 0


class Takes(IntEnum):
    """What goes in without Python's help. Python is asked to adapt anything else, or to say what is wrong with it."""

    STRUCTURE = auto()  # whatever has a case
    FIELDS = auto()  # a case takes a tuple of them
    SCALAR = auto()
    TENSOR = auto()
    CHECKED_TENSOR = auto()  # a contiguous array that Python has seen
    WORD = auto()  # an integer that is the object
    ALIAS = auto()
    INSTANCE = auto()  # what the plan for its class takes
    READ_FIELDS = auto()  # a case takes whatever its reader does
    TEXT = auto()  # a string, as a vector of code points


class ComesAs(IntEnum):
    """What a scalar becomes."""

    ARRAY = 0
    NUMPY_SCALAR = auto()
    INT = auto()
    FLOAT = auto()
    BOOL = auto()


class Gives(IntEnum):
    ARRAY = auto()
    SHARED_ARRAY = auto()  # one array for all places of one tensor
    ORIGINAL_ARRAY = auto()  # and the caller's own, if it has that one's data
    TEXT = auto()
    SCALAR = auto()
    CONSTANT = auto()
    LEAF = auto()  # what Python makes of the word
    TUPLE = auto()
    DATA = auto()
    BUILT = auto()  # what Python makes of the fields
    CALLED = auto()  # what its name gives for them
    LISTED = auto()  # and for the tuple of all the items from this `Cons` on


class Keeps(IntEnum):
    NEVER = 0
    ALWAYS = auto()
    IF_UNBOUND = auto()  # unless it reaches an object that means something only within the call


class SendingFrame(IntEnum):
    """A part of an argument that is being converted. The frames lead to the part at fault."""

    ITEMS = 0  # a tuple of its fields, or of a list's elements
    COUNT = 1
    DONE = 2  # with the one in hand
    CASE = 3
    OBJECT = 4
    CELL = 5  # of a list, the one for the next element. Otherwise 0


class HandleWord(IntEnum):
    """A Python object that has a reference to a kept one."""

    KEPT = 2
    CASE = 3  # whose Python object it holds, as it does the reader
    READER = 4


class Known(IntEnum):
    """The Python objects and the C functions that native functions use."""

    TUPLE = 0
    LIST = auto()
    STR = auto()
    FLOAT = auto()
    NONE = auto()
    ARRAY = auto()
    ADT = auto()
    UNREAD_ADT = auto()
    HANDLE = auto()
    DESCRIPTORS = auto()  # a dict by position in DTYPES
    NEW_ARRAY = auto()
    SET_BASE = auto()
    AS_SCALAR = auto()
    KEEPS_SURROGATES = auto()  # the name of that way to decode
    # Functions of a plan, a host, an object and an integer.
    ADAPT = auto()
    MAKE_ROOM = auto()
    REQUIRE_ROOM = auto()
    READER = auto()
    INTERN = auto()
    WRAP = auto()
    LEAF = auto()
    BUILD = auto()


# The words of Python's objects. Every one starts with its count and its class, and slots follow in order of name.
REFERENCES, CLASS = 0, 1
ADT_CONSTRUCTOR, ADT_FIELDS = 2, 3
ARRAY_DATA, ARRAY_RANK, ARRAY_DIMS, ARRAY_DESCRIPTOR, ARRAY_FLAGS = 2, 3, 4, 7, 8  # NumPy's `PyArrayObject_fields`
NUMPY_SCALAR_VALUE = 2
IS_COMPACT, IS_WRITABLE = 0x101, 0x400  # the first is C_CONTIGUOUS and ALIGNED
