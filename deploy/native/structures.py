"""Make and open tuples and data values."""

from __future__ import annotations

from ...vm.runtime.dialect import Int32, Text, byte, inlined, native, public, word
from ...vm.runtime.fields import NOTHING
from ..formats import CASE_WORDS, FIELD_WORDS, LAYOUT_WORDS, NONE, CaseWord, FieldWord, LayoutWord, Table
from .outside import described, row_at, rows_in, strcmp
from .process import api_check
from .statuses import refuse
from .values import (
    OBJECT,
    add_type,
    are_values,
    drop,
    fits,
    has_type,
    kept,
    layout_of,
    new_object,
    new_value,
    say_misfit,
    value_of_word,
    word_of,
)


@public
def api_tuple(fields: int, count: Int32, status: int) -> int:
    return api_construct("", fields, count, status)


@public
def api_construct(name: Text, fields: int, count: Int32, status: int) -> int:
    if not api_check(status) or not are_values(fields, count, status):
        return 0
    if not name:
        return refuse(status, "the constructor's name is NULL", 0, 0)
    if not (layout := _layout_for(name, fields, count, status)):
        return 0
    if value := new_value(_built(layout, fields), status):
        for at in range(rows_in(word[layout, LayoutWord.CASES])):
            if _fitting_fields(_case_at(layout, at), fields, count) == count:
                add_type(value, word[_case_at(layout, at), CaseWord.TYPE])
    return value


@inlined
def _case_at(layout: int, at: int) -> int:
    return row_at(word[layout, LayoutWord.CASES], at, CASE_WORDS)


@inlined
def _field_at(layout: int, at: int) -> int:
    return row_at(word[layout, LayoutWord.FIELDS], at, FIELD_WORDS)


@inlined
def _field_count(layout: int) -> int:
    return rows_in(word[layout, LayoutWord.FIELDS])


@native
def _fitting_fields(case: int, fields: int, count: int) -> int:
    """How many come before the first that does not."""
    for at in range(count):
        if not fits(word[fields, at], word[word[case, CaseWord.FIELD_TYPES], at]):
            return at
    return count


@inlined
def _is_called(layout: int, name: int) -> int:
    own = word[layout, LayoutWord.NAME]
    return own and not (strcmp(own, name) and strcmp(word[layout, LayoutWord.FULL_NAME], name))


@native
def _layout_for(name: int, fields: int, count: int, status: int) -> int:
    """If no case takes the fields, the error is that of the one which takes the most."""
    named, best, best_case, most = 0, 0, 0, -1
    for number in range(rows_in(described(Table.LAYOUTS))):
        layout = row_at(described(Table.LAYOUTS), number, LAYOUT_WORDS)
        if not rows_in(word[layout, LayoutWord.CASES]) or not _is_called(layout, name):
            continue
        named = layout
        for at in range(rows_in(word[layout, LayoutWord.CASES]) if _field_count(layout) == count else 0):
            fitting = _fitting_fields(_case_at(layout, at), fields, count)
            if fitting == count == most and layout != best:
                return refuse(status, "`%s` is ambiguous: write it as `%s`", name, word[best, LayoutWord.FULL_NAME])
            if fitting > most:
                best, best_case, most = layout, _case_at(layout, at), fitting
    if most == count:
        return best
    if best:
        refuse(status, "field %lld of %s: ", most, word[best, LayoutWord.DESCRIPTION])
        return say_misfit(status, word[fields, most], word[word[best_case, CaseWord.FIELD_TYPES], most])
    if not byte[name]:
        return refuse(status, "no function of the library takes or gives a tuple of %lld", count, 0)
    if named:
        return refuse(status, "`%s` cannot have %lld fields", name, count)
    return refuse(status, "no type that a function of the library takes or gives has the constructor `%s`", name, 0)


@native
def _built(layout: int, fields: int) -> int:
    """Or 0."""
    header, count = word[layout, LayoutWord.HEADER], _field_count(layout)
    if header & 1:
        return word_of(word[fields], word[_field_at(layout, 0), FieldWord.REP]) << 32 | header if count else header
    if not (object := new_object(8 + 8 * count, header)):
        return 0
    is_whole = True
    for at in range(count):
        rep = word[_field_at(layout, at), FieldWord.REP]
        content = word_of(word[fields, at], rep)
        if rep == NONE and not (content := kept(content, 0)):  # which copies a borrowed tensor
            content, is_whole = NOTHING, False
        word[object, word[_field_at(layout, at), FieldWord.SLOT]] = content
    if not is_whole:
        drop(object)
    return object if is_whole else 0


@public
def api_constructor(value: int) -> int:
    return word[layout_of(word[value, OBJECT]), LayoutWord.NAME] if value else 0


@public
def api_field_count(value: int) -> Int32:
    return _field_count(layout_of(word[value, OBJECT])) if value else 0


@public
def api_field(value: int, index: Int32, status: int) -> int:
    if not api_check(status):
        return 0
    if not value:
        return refuse(status, "the value is NULL", 0, 0)
    layout = layout_of(object := word[value, OBJECT])
    if not 0 <= index < _field_count(layout):
        return refuse(status, "%s has no field %lld", word[layout, LayoutWord.DESCRIPTION], index)
    field = _field_at(layout, index)
    content = object >> 32 if object & 1 else word[object, word[field, FieldWord.SLOT]]
    if part := value_of_word(content, word[field, FieldWord.REP], 0, status):
        for at in range(rows_in(word[layout, LayoutWord.CASES])):
            if has_type(value, word[_case_at(layout, at), CaseWord.TYPE]):
                add_type(part, word[word[_case_at(layout, at), CaseWord.FIELD_TYPES], index])
    return part
