"""Call a function of the program, and say why it has failed."""

from __future__ import annotations

from ...kernels.abi import Holding, TensorWord
from ...vm.runtime.dialect import Int32, inlined, native, public, word
from ...vm.runtime.fields import CONTEXT_BYTES, IDLE_STACK_BYTES, STACK_MARGIN, Field, Status
from ...vm.runtime.heap import try_to_allocate
from ...vm.runtime.outside import enter, getpagesize, memcpy, resume
from ...vm.runtime.tensors import describe_tensor, dims_of, tensor_bytes
from ..formats import (
    FUNCTION_WORDS,
    NONE,
    PARAM_WORDS,
    PIECE_WORDS,
    REQUEST_WORDS,
    Code,
    FunctionWord,
    LayoutWord,
    ParamWord,
    PieceWord,
    RequestWord,
    SiteWord,
    Table,
)
from .outside import described, give_back, row_at, rows_in, strcmp
from .process import api_check, borrowed_context, hand_back, memory_limit
from .statuses import fail_at, out_of_memory, refuse, say, site_at
from .tensors import data_of
from .values import (
    OBJECT,
    add_type,
    are_values,
    dtype_of,
    fits,
    has_header,
    holds_reference,
    layout_of,
    rank_of,
    say_briefly,
    say_misfit,
    say_unexpected,
    value_of_word,
    word_of,
)


@public
def api_call(name: int, args: int, count: Int32, status: int) -> int:
    if not api_check(status) or not are_values(args, count, status):
        return 0
    if not (function := _function_called(name, status)) or not _takes(function, args, count, status):
        return 0
    if not (context := borrowed_context()):
        return out_of_memory(status)
    if not _pass(context, function, args):
        result = out_of_memory(status)
    elif _run(context, word[function, FunctionWord.ENTRY], status):
        result = _result(context, function, status)
    else:
        result = 0
    hand_back(context)
    return result


@native
def _function_called(name: int, status: int) -> int:
    for at in range(rows_in(described(Table.FUNCTIONS)) if name else 0):
        function = row_at(described(Table.FUNCTIONS), at, FUNCTION_WORDS)
        if not strcmp(word[function, FunctionWord.NAME], name):
            return function
    return refuse(status, "the library has no function `%s`", name if name else "NULL", 0)


@inlined
def _param_at(function: int, at: int) -> int:
    return row_at(word[function, FunctionWord.PARAMS], at, PARAM_WORDS)


@native
def _takes(function: int, args: int, count: int, status: int) -> int:
    if count != (wanted := rows_in(word[function, FunctionWord.PARAMS])):
        fail_at(status, Code.BAD_ARGUMENT, site_at(word[function, FunctionWord.SITE]))
        say(status, "@%s takes %lld argument", word[function, FunctionWord.NAME], wanted)
        return say(status, "%s, but is given %lld", "" if wanted == 1 else "s", count)
    for at in range(count):
        param = _param_at(function, at)
        if not fits(word[args, at], word[param, ParamWord.TYPE]):
            fail_at(status, Code.BAD_ARGUMENT, site_at(word[param, ParamWord.SITE]))
            say(status, "%s: ", word[param, ParamWord.ROLE], 0)
            return say_misfit(status, word[args, at], word[param, ParamWord.TYPE])
    return True


@native
def _pass(context: int, function: int, args: int) -> int:
    for at in range(rows_in(word[function, FunctionWord.PARAMS])):
        param, value = _param_at(function, at), word[args, at]
        passed = word_of(value, word[param, ParamWord.REP])
        is_lent = word[param, ParamWord.IS_LENT] and word[param, ParamWord.REP] == NONE and has_header(passed)
        if is_lent and not (passed := _lent(context, value)):
            return False
        word[context, Field.ARGUMENTS + 1 + at] = passed
    return True


@native
def _lent(context: int, value: int) -> int:
    """A header in the heap for a value's elements. A kernel that is to overwrite a kept tensor would get a copy."""
    own = word[value, OBJECT]
    if not (data := data_of(value)) or not (tensor := try_to_allocate(context, tensor_bytes(rank_of(own), 0))):
        return 0
    describe_tensor(tensor, dtype_of(own), rank_of(own), 0)
    memcpy(dims_of(tensor), dims_of(own), 8 * rank_of(own))
    word[tensor, TensorWord.HOLDING], word[tensor, TensorWord.DATA] = Holding.LENT, data
    return tensor


@native
def _run(context: int, entry: int, status: int) -> int:
    """The stack's limit goes down in one step, and so tells whether pages are to be given back."""
    usual = word[context, Field.STACK_TOP] - IDLE_STACK_BYTES & -getpagesize()
    word[context, Field.LAYOUTS], word[context, Field.STACK_LIMIT] = described(Table.ROWS), usual
    enter(context, entry, context + 8 * Field.ARGUMENTS)
    if word[context, Field.STATUS] == Status.PAUSED:
        word[context, Field.STACK_LIMIT] = max(context + CONTEXT_BYTES + STACK_MARGIN, usual - memory_limit() // 2)
        resume(context)
        give_back(context + CONTEXT_BYTES, usual - context - CONTEXT_BYTES)
    return word[context, Field.STATUS] == Status.FINISHED or _report(context, word[context, Field.STATUS], status)


@native
def _report(context: int, outcome: int, status: int) -> int:
    """A fault within the prelude points at the program's latest call into it."""
    site = site_at(max(word[context, Field.SITE], 0))
    code = Code.FAILED if outcome >= 0 or outcome == Status.WAITING else Code.EXHAUSTED
    if word[site, SiteWord.IF_UNMATCHED] and word[context, Field.BLAME]:
        fail_at(status, code, blamed := site_at(word[context, Field.BLAME] - 1))
        say(status, "%s", word[blamed, SiteWord.IF_BLAMED], 0)
        if outcome >= 0 and outcome == described(Table.NO_CLAUSE):
            return say(status, "%s", word[site, SiteWord.IF_UNMATCHED], 0)
    else:
        fail_at(status, code, site)
    return _say_cause(context, outcome, status)


@native
def _say_cause(context: int, outcome: int, status: int) -> int:
    if outcome == Status.WAITING:
        return _say_request(context + 8 * Field.ARGUMENTS, status)
    if outcome == Status.PAUSED or outcome == Status.OUT_OF_STACK:
        return say(status, "%s", described(Table.TOO_DEEP), 0)
    if outcome < 0:
        return say(status, "%s", described(Table.OUT_OF_MEMORY), 0)
    pieces = word[described(Table.MESSAGES), outcome]
    for at in range(rows_in(pieces)):
        if (number := _say_piece(status, pieces, at)) != NONE:
            say(status, "%lld", word[context, Field.FAULT_VALUES + number], 0)
    return 0


@native
def _say_piece(status: int, pieces: int, at: int) -> int:
    say(status, "%s", word[row_at(pieces, at, PIECE_WORDS), PieceWord.TEXT], 0)
    return word[row_at(pieces, at, PIECE_WORDS), PieceWord.VALUE]


@native
def _say_request(frame: int, status: int) -> int:
    """The frame holds its number, and then the object of a cast, or a format, a condition and values."""
    request = row_at(described(Table.REQUESTS), word[frame], REQUEST_WORDS)
    if outline := word[request, RequestWord.OUTLINE]:
        return say_unexpected(status, word[frame, 1], outline)
    pieces, values = word[layout_of(word[frame, 1]), LayoutWord.PIECES], frame + 24
    for at in range(rows_in(pieces)):
        if (number := _say_piece(status, pieces, at)) != NONE:
            say_briefly(status, word[values, number])
    for at in range(0 if rows_in(pieces) else word[request, RequestWord.VALUES]):
        say(status, ", " if at else "", 0, 0)
        say_briefly(status, word[values, at])
    return say(status, "" if rows_in(pieces) or word[request, RequestWord.VALUES] else "Assertion Failed", 0, 0)


@native
def _result(context: int, function: int, status: int) -> int:
    content, rep = word[context, Field.ARGUMENTS], word[function, FunctionWord.RESULT_REP]
    if word[function, FunctionWord.MAY_BE_BOUND] and holds_reference(content):
        fail_at(status, Code.FAILED, site_at(word[function, FunctionWord.SITE]))
        return say(status, "the result holds a reference, which cannot outlive its call in C", 0, 0)
    if value := value_of_word(content, rep, context, status):
        add_type(value, word[function, FunctionWord.RESULT_TYPE])
    return value
