"""The machine code that frees the objects of one program. It knows their layouts, where `destroy` looks them up."""

from __future__ import annotations

from ...kernels.llvm import FunctionText, ModuleText
from ..bytecode import instructions as op
from ..bytecode.layouts import OBJECT, Kind, Layout
from ..bytecode.program import Program
from .native_module import load_words

_MAX_LAYOUTS = 64
_MAX_FIELDS = 8
_MAX_DEPTH = 48  # of its recursion. `destroy` needs no stack


def write_drop(text: ModuleText, program: Program) -> bool:
    """Says whether the program builds anything that makes `@drop` worth its time to compile."""
    built = dict.fromkeys(each.layout for each in program.instructions() if isinstance(each, op.Make))
    layouts = [each for each in built if not each.is_immediate and len(each.reps) <= _MAX_FIELDS][:_MAX_LAYOUTS]
    if all(each.head in (Kind.TUPLE, Kind.SHAPE) for each in layouts):
        return False
    out = FunctionText(text)
    slot, labels, other = out.stack_slot("ptr"), [out.label() for _ in layouts], out.label()
    out.do(f"store ptr %first, ptr {slot}")
    out.do("br label %next")
    out.start("next")
    object = out.value(f"load ptr, ptr {slot}")
    number = out.value(f"load i32, ptr {out.value(f'getelementptr i32, ptr {object}, i64 1')}")
    cases = " ".join(f"i32 {layout.number}, label %{label}" for layout, label in zip(layouts, labels, strict=True))
    has_room = out.label()
    out.do(f"br i1 {out.value('icmp eq i32 %room, 0')}, label %{other}, label %{has_room}")
    out.start(has_room)
    out.do(f"switch i32 {number}, label %{other} [{cases}]")
    for layout, label in zip(layouts, labels, strict=True):
        out.start(label)
        _write_case(out, layout, object, slot)
    out.start(other)
    out.do(f"call preserve_mostcc void @destroy(ptr %context, ptr {object})")
    out.do("ret void")
    out.finish("internal preserve_mostcc void @drop(ptr %context, ptr %first, i32 %room) noinline", "drop")
    return True


def _write_case(out: FunctionText, layout: Layout, object: str, slot: str) -> None:
    """It loops for the last field, which is the rest of a list."""
    fields = load_words(out, object, [OBJECT] * layout.reps.count(OBJECT), first=1)
    out.do(f"call void @deallocate(ptr %context, ptr {object}, i64 {layout.bytes})")
    for field in fields[:-1]:
        release(out, field, out.value("sub i32 %room, 1"))
    for field in fields[-1:]:
        out.do(f"store ptr {out.value(f'inttoptr i64 {field} to ptr')}, ptr {slot}")
        out.do(f"br i1 {out.value(f'call i1 @count_down(i64 {field})')}, label %next, label %{(done := out.label())}")
        out.start(done)
    out.do("ret void")


def release(out: FunctionText, word: str, room: str = str(_MAX_DEPTH)) -> None:
    with out.when(out.value(f"call i1 @count_down(i64 {word})")):
        object = out.value(f"inttoptr i64 {word} to ptr")
        out.do(f"call preserve_mostcc void @drop(ptr %context, ptr {object}, i32 {room})")
