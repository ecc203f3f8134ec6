"""Write a program's description and its constants as data for LLVM. `formats.py` says what the words mean."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import count
from string import Formatter
from typing import Any

import numpy as np

from ..base.errors import Span, printable
from ..ir.dtypes import BYTES, DTYPES, TABLE
from ..ir.expr import Constructor, Function
from ..ir.module import Module
from ..ir.relations import rank_of
from ..ir.traversal import types_within
from ..ir.types import ANY, TENSOR_TYPES, TensorType, Type
from ..kernels.cpus import Target
from ..kernels.llvm import Unit, c_string, literal
from ..passes.type_rules.kernel_calls import overwritten_kinds
from ..vm.bytecode.instructions import Expect
from ..vm.bytecode.layouts import ClosureCode, Kind, Layout, Primitive, Rep, Text
from ..vm.bytecode.outlines import outline_text
from ..vm.bytecode.program import Program
from ..vm.faults import NO_CLAUSE, TOO_DEEP, blamed_callee, out_of_memory, unmatched_in
from ..vm.runtime.words import constant_header, layout_row
from .formats import (
    NONE,
    CaseWord,
    DtypeWord,
    FeatureWord,
    FieldWord,
    FunctionWord,
    LayoutWord,
    ParamWord,
    PieceWord,
    RequestWord,
    SiteWord,
    Table,
    Takes,
    TypeWord,
)
from .signatures import OneSize, Types, may_be_overwritten
from .targets import needed_features

_Word = int | str  # or the text of an address
_ALIGNMENT = 64
_CALLEE_WIDTH = 80  # a span may be that of a whole function


def _address(symbol: str, offset: int = 0) -> str:
    return f"ptrtoint (ptr getelementptr (i8, ptr @{symbol}, i64 {offset}) to i64)"


def _array(words: Iterable[_Word]) -> str:
    items = [f"i64 {word if isinstance(word, str) else literal(int(word), 'uint64')}" for word in words]
    return f"[{len(items)} x i64] [{', '.join(items)}]"


def _row(kind: type[IntEnum], **words: _Word) -> list[_Word]:
    return [words.get(each.name, 0) for each in kind]


class _Data:
    """Constants, each of which is written once and known by its address."""

    def __init__(self) -> None:
        self._symbols: dict[str, str] = {}

    def _symbol(self, content: str) -> str:
        return self._symbols.setdefault(content, f"data{len(self._symbols)}")

    def text(self, text: str) -> str:
        return _address(self._symbol(c_string(text)))

    def words(self, words: Iterable[_Word]) -> str:
        return _address(self._symbol(_array(words)))

    def table(self, rows: Sequence[Sequence[_Word]]) -> str:
        return _address(self._symbol(_array([len(rows), *[word for row in rows for word in row]])), 8)

    def lines(self) -> list[str]:
        return [f"@{symbol} = private constant {content}, align 8" for content, symbol in self._symbols.items()]


class Weights:
    """LLVM writes zeros behind a marker, and the arrays then take their place in the object file."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays, self.starts, self.size = arrays, list[int](), _ALIGNMENT
        for array in arrays:
            self.starts.append(self.size)
            self.size += array.nbytes + -array.nbytes % _ALIGNMENT
        self.marker = b""

    def definition(self, other_data: str) -> str:
        """The marker is a hash of the other data, which therefore cannot hold it."""
        self.marker = hashlib.sha512(other_data.encode()).digest()
        start = f'[{_ALIGNMENT} x i8] c"{"".join(f"{chr(92)}{byte:02X}" for byte in self.marker)}"'
        rest = f"[{self.size - _ALIGNMENT} x i8]"
        return f"@weights = constant {{[{_ALIGNMENT} x i8], {rest}}} {{{start}, {rest} zeroinitializer}}"

    def within(self, code: bytes) -> Iterator[Any]:
        """The pieces of the finished file."""
        start = code.index(self.marker)
        yield memoryview(code)[: start + _ALIGNMENT]
        for array in self._arrays:
            yield np.ascontiguousarray(array).reshape(-1).view("uint8").data
            yield bytes(-array.nbytes % _ALIGNMENT)
        yield memoryview(code)[start + self.size :]


class Tables:
    def __init__(self, module: Module, program: Program) -> None:
        """The program gets the layouts that only its arguments have, so this comes before its machine code."""
        self._module, self._program, self._data = module, program, _Data()
        self._functions = {name: module.functions[name] for name in program.entries}
        self._types = Types(module, program.layouts, list(self._functions.values()))
        self._overwritten, self._sites = overwritten_kinds(module), list(program.sites)
        self.weights = Weights(program.constants)

    def unit(self, messages: Mapping[str, int], target: Target) -> Unit:
        description, constants = self._description(messages, target), _array(self._constants())
        lines = [f"declare void @enter{number}(ptr, ptr)" for number in set(self._program.entries.values())]
        lines += [f"define i64 @description() #0 {{ ret i64 {description} }}", f"@constants = constant {constants}"]
        text = "\n".join([*lines, *self._data.lines()])
        return Unit(f"{text}\n{self.weights.definition(text)}, align {_ALIGNMENT}\n", is_optimised=False)

    def _constants(self) -> Iterator[str]:
        for array, start in zip(self._program.constants, self.weights.starts, strict=True):
            yield self._data.words(constant_header(array, _address("weights", start)))

    def _description(self, messages: Mapping[str, int], target: Target) -> str:
        data, layouts, wider = self._data, self._program.layouts, self._types.wider()
        features = [
            _row(FeatureWord, NAME=data.text(name), **{part.upper(): n for part, n in flag._asdict().items()})
            for name, flag in needed_features(target)
        ]
        words = _row(
            Table,
            FUNCTIONS=data.table([self._function(*each) for each in self._functions.items()]),
            TYPES=data.table([self._type(type, wider.get(number, 0)) for number, type in enumerate(self._types.all)]),
            LAYOUTS=data.table(list(map(self._layout, layouts.all))),
            DTYPES=data.table(list(map(self._dtype, DTYPES))),
            SITES=data.table(list(map(self._site, self._sites))),
            MESSAGES=data.words(map(self._pieces, messages)),
            REQUESTS=data.table(list(map(self._request, self._program.requests()))),
            FEATURES=data.table(features),
            ROWS=data.words([data.words([word for layout in layouts.all for word in layout_row(layout, ())])]),
            SET_WORDS=self._set_words,
            NO_CLAUSE=messages.get(NO_CLAUSE, NONE),
            TOO_DEEP=data.text(TOO_DEEP),
            OUT_OF_MEMORY=data.text(out_of_memory()),
            CPU=data.text(target.cpu),
        )
        return data.words(words)

    @property
    def _set_words(self) -> int:
        return (len(self._types.all) + 63) // 64

    def _new_site(self, span: Span | None) -> int:
        self._sites.append(span)
        return len(self._sites) - 1

    def _site(self, span: Span | None) -> list[_Word]:
        text = self._data.text
        if span is None:
            return _row(SiteWord, PLACE=text(""), IF_BLAMED=text(""))
        return _row(
            SiteWord,
            PLACE=text(printable(f"{span}: ")),
            LINE=span.line or 0,
            IF_UNMATCHED=text(unmatched_in(span.source)) if span.source.is_library else 0,
            IF_BLAMED=text(printable(blamed_callee(span)[-_CALLEE_WIDTH:])),
        )

    def _request(self, request: Any) -> list[_Word]:
        if isinstance(request, Expect):
            return _row(RequestWord, OUTLINE=self._data.text(outline_text(request.form)))
        return _row(RequestWord, VALUES=len(request.args) - 2)  # after the format and the condition

    def _pieces(self, format: str) -> str:
        rows = [_row(PieceWord, TEXT=self._data.text(text), VALUE=value) for text, value in _pieces_of(format)]
        return self._data.table(rows)

    def _function(self, name: str, function: Function) -> list[_Word]:
        routine = self._program.routines[number := self._program.entries[name]]
        params = [
            _row(
                ParamWord,
                ROLE=self._data.text(printable(f"parameter `{param.name}` of @{name}")),
                SITE=self._new_site(param.span),
                TYPE=self._types.number(param.type),
                REP=_rep(rep),
                IS_LENT=may_be_overwritten(param.type, self._overwritten),
            )
            for param, rep in zip(function.params, routine.registers, strict=False)
        ]
        return _row(
            FunctionWord,
            NAME=self._data.text(name),
            ENTRY=_address(f"enter{number}"),
            SITE=self._new_site(function.span),
            PARAMS=self._data.table(params),
            RESULT_TYPE=self._types.number(function.result_type),
            RESULT_REP=_rep(routine.result),
            MAY_BE_BOUND=ANY in types_within([function.result_type], self._module.types),
        )

    def _type(self, type: Type | OneSize, wider: int) -> list[_Word]:
        name, number = (f"the size {type.size}", type.size) if isinstance(type, OneSize) else (str(type), NONE)
        words: dict[str, _Word] = {"NAME": self._data.text(printable(name)), "NUMBER": number}
        if isinstance(type := TensorType((), "int64") if isinstance(type, OneSize) else type, TENSOR_TYPES):
            dims, rank = [NONE if size is None else size for size in type.sizes], rank_of(type)
            words |= {"DTYPE": _rep(type.dtype or ""), "RANK": NONE if rank is None else rank}
            return _row(TypeWord, TAKES=Takes.TENSOR, DIMS=self._data.words(dims), **words)  # type: ignore[arg-type]
        bits = self._data.words([wider >> 64 * at & (1 << 64) - 1 for at in range(self._set_words)])
        return _row(TypeWord, TAKES=Takes.ANYTHING if type is ANY else Takes.ITS_CASES, WIDER=bits, **words)

    def _layout(self, layout: Layout) -> list[_Word]:
        data, (name, full_name, description) = self._data, _names_of(layout)
        fields = zip(layout.slots, layout.reps, strict=True) if name is not None else ()
        cases = self._types.cases.get(layout, ())
        return _row(
            LayoutWord,
            NAME=0 if name is None else data.text(name),
            FULL_NAME=data.text(full_name),
            DESCRIPTION=data.text(printable(description)),
            HEADER=layout.header,
            DTYPE=_rep(layout.head) if isinstance(layout.head, str) else NONE,
            FIELDS=data.table([_row(FieldWord, SLOT=slot, REP=_rep(rep)) for slot, rep in fields]),
            PIECES=self._pieces(layout.head.value or "") if isinstance(layout.head, Text) else 0,
            CASES=data.table([_row(CaseWord, TYPE=type, FIELD_TYPES=data.words(types)) for type, types in cases]),
        )

    def _dtype(self, dtype: str) -> list[_Word]:
        layouts = self._program.layouts
        return _row(
            DtypeWord,
            NAME=self._data.text(dtype),
            DLPACK=TABLE[dtype].dlpack_code | 8 * BYTES[dtype] << 8 | 1 << 16,
            BOX=0 if dtype in layouts.stored_scalars else layouts.of(dtype, 1).header,
        )


def _rep(rep: Rep) -> int:
    return DTYPES.index(rep) if rep in DTYPES else NONE


def _names_of(layout: Layout) -> tuple[str | None, str, str]:
    """Its name in C, the same with that of its type, and what an error calls it."""
    match layout.head:
        case Constructor(name=name, result=type):
            return name, f"{type.name}.{name}", f"the constructor `{name}`"
        case Kind.TUPLE:
            return "", "", f"a tuple of {len(layout.reps)}"
        case Kind.SHAPE:
            return "Shape", "Shape", f"a shape of {len(layout.reps)}"
        case Primitive(dtype):
            return "Prim", "Prim", f"a primitive {dtype}"
        case ClosureCode():
            return None, "", "a function"
        case Text():
            return None, "", "a string or None"
    return None, "", "a reference" if layout.head is Kind.REFERENCE else "a tensor"


def _pieces_of(format: str) -> list[tuple[str, int]]:
    """Each text, with the number of the value after it. A string that is no format has none."""
    numbers = count()
    try:
        return [
            (printable(text), NONE if field is None else int(field) if field else next(numbers))
            for text, field, _, _ in Formatter().parse(format)
        ]
    except ValueError:
        return []
