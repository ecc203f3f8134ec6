"""The tables that describe a program to the native functions of its library. `tables.py` writes them."""

from __future__ import annotations

from enum import IntEnum, auto

NONE = -1  # for a dtype, a rank, a size or a number: any, or none. As a representation, an object
MESSAGE_BYTES = 1016


class Code(IntEnum):
    """Of a status, as the header has it."""

    OK = 0
    BAD_ARGUMENT = auto()
    FAILED = auto()
    EXHAUSTED = auto()
    UNSUPPORTED = auto()


class Table(IntEnum):
    """The description starts with the address of each table. The word before a table's first row counts its rows."""

    FUNCTIONS = 0
    TYPES = auto()
    LAYOUTS = auto()
    DTYPES = auto()
    SITES = auto()
    MESSAGES = auto()  # for each, a table of pieces
    REQUESTS = auto()
    FEATURES = auto()
    # The rest are no tables.
    ROWS = auto()  # as a context wants them
    SET_WORDS = auto()  # of a set of types, which has a bit for each
    NO_CLAUSE = auto()  # the number of that message
    TOO_DEEP = auto()  # a text, like the next two
    OUT_OF_MEMORY = auto()
    CPU = auto()


class FunctionWord(IntEnum):
    NAME = 0
    ENTRY = auto()
    SITE = auto()
    PARAMS = auto()  # a table
    RESULT_TYPE = auto()
    RESULT_REP = auto()
    MAY_BE_BOUND = auto()  # whether the result's type may hide a reference


class ParamWord(IntEnum):
    ROLE = 0  # how an error speaks of it
    SITE = auto()
    TYPE = auto()
    REP = auto()
    IS_LENT = auto()  # a kernel may overwrite it


class Takes(IntEnum):
    ANYTHING = 0
    TENSOR = auto()
    ITS_CASES = auto()  # a value has a bit for each such type that it is of


class TypeWord(IntEnum):
    NAME = 0
    TAKES = auto()
    WIDER = auto()  # the set of the types that its values are of
    DTYPE = auto()
    RANK = auto()
    DIMS = auto()
    NUMBER = auto()  # the only one that it takes, if it stands for a size in a shape


class LayoutWord(IntEnum):
    NAME = 0  # of its constructor, or 0 if C can neither make nor open it
    FULL_NAME = auto()  # with that of its type
    DESCRIPTION = auto()
    HEADER = auto()
    DTYPE = auto()  # of a boxed scalar
    FIELDS = auto()  # a table
    CASES = auto()  # a table
    PIECES = auto()  # of a string, as a format: a table


class PieceWord(IntEnum):
    TEXT = 0
    VALUE = auto()  # the number of the one that follows it


class RequestWord(IntEnum):
    """The program asks for its host only when a cast or an assertion has failed."""

    OUTLINE = 0  # the text of what a cast expects, or 0
    VALUES = auto()  # how many an assertion shows


class FieldWord(IntEnum):
    SLOT = 0
    REP = auto()


class CaseWord(IntEnum):
    """A layout as a value of one type."""

    TYPE = 0
    FIELD_TYPES = auto()


class DtypeWord(IntEnum):
    NAME = 0
    DLPACK = auto()  # the four bytes of a `DLDataType`
    BOX = auto()  # the header of a scalar as an object, or 0 if that is a tensor


class SiteWord(IntEnum):
    PLACE = 0  # what a message starts with
    LINE = auto()
    IF_UNMATCHED = auto()  # in the prelude, what it means that no clause fits. Elsewhere 0
    IF_BLAMED = auto()  # what follows the place if the prelude fails when it is called from here


class FeatureWord(IntEnum):
    NAME = 0
    QUESTION = auto()
    SUBLEAF = auto()
    REGISTER = auto()
    BIT = auto()


FUNCTION_WORDS, PARAM_WORDS, TYPE_WORDS, LAYOUT_WORDS = map(len, (FunctionWord, ParamWord, TypeWord, LayoutWord))
FIELD_WORDS, CASE_WORDS, DTYPE_WORDS, SITE_WORDS = map(len, (FieldWord, CaseWord, DtypeWord, SiteWord))
FEATURE_WORDS, PIECE_WORDS, REQUEST_WORDS = map(len, (FeatureWord, PieceWord, RequestWord))
