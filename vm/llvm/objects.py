"""The machine code of the instructions that make, read and count values. Each has a method of its mnemonic's name."""

from __future__ import annotations

import struct
from collections.abc import MutableMapping, Sequence
from functools import cache

from ...ir.dtypes import BYTES, DTYPES, as_bits
from ...kernels.abi import Holding, TensorWord
from ...kernels.llvm import FunctionText, literal
from ..bytecode import instructions as op
from ..bytecode.instructions import Reg
from ..bytecode.layouts import ENUM, OBJECT, Layout, Rep
from ..runtime.library import template
from . import drops
from .conventions import packed, unpacked
from .cutting import MAX_LISTED
from .native_module import from_word, store_word, to_word
from .survey import Survey

_tables = cache(lambda: template("tables.ll"))


class ObjectWriter:
    def __init__(self, survey: Survey, registers: Sequence[Rep]) -> None:
        self._survey, self._native, self._program = survey, survey.native, survey.program
        self._registers, self._out = registers, FunctionText(survey.native.text)
        self._values: MutableMapping[Reg, str] = {}

    def _rep(self, reg: Reg) -> str:
        return self._registers[reg]

    def _pointer(self, reg: Reg) -> str:
        return self._out.value(f"inttoptr i64 {self._values[reg]} to ptr")

    def _word(self, pointer: str, slot: int) -> str:
        return self._out.value(f"load i64, ptr {self._out.word_address(pointer, slot)}")

    def _data(self, tensor: str) -> str:
        header = self._out.value(f"inttoptr i64 {tensor} to ptr")
        return self._out.value(f"load ptr, ptr {self._out.word_address(header, TensorWord.DATA)}")

    def _store_words(self, pointer: str, first: int, regs: Sequence[Reg]) -> None:
        for position, reg in enumerate(regs, first):
            store_word(self._out, pointer, position, self._values[reg], self._rep(reg))

    # Values

    def _load_scalar(self, load: op.LoadScalar) -> None:
        rep = self._rep(load.dst)
        word = literal(int.from_bytes(load.value.tobytes(), "little"), "uint64")
        self._values[load.dst] = from_word(self._out, word, rep)

    def _load_constant(self, load: op.LoadConstant) -> None:
        self._values[load.dst] = self._word("@constants", load.constant)

    def _box(self, box: op.Box) -> None:
        out, rep, value = self._out, self._rep(box.src), self._values[box.src]
        if rep in self._program.layouts.stored_scalars:
            described = f"i64 1, i64 0, i64 {DTYPES.index(rep)}"
            value = out.value(f"call i64 @new_tensor(ptr %context, i32 {box.site}, {described})")
            bits = from_word(out, to_word(out, self._values[box.src], rep), as_bits(rep))
            out.do(f"store i{8 * BYTES[rep]} {bits}, ptr {self._data(value)}")
        elif rep != ENUM:
            value = self._built(self._program.layouts.of(rep, 1), [box.src], box.site)
        self._values[box.dst] = value

    def _unbox(self, unbox: op.Unbox) -> None:
        rep, word = self._rep(unbox.dst), self._values[unbox.src]
        if rep in self._program.layouts.waiting_scalars:
            word = self._out.value(f"call i64 @bits_of_float(i64 {word})")
            self._values[unbox.dst] = from_word(self._out, word, rep)
            return
        if rep in self._program.layouts.stored_scalars:
            bits = self._out.value(f"load i{8 * BYTES[rep]}, ptr {self._data(word)}")
            word = to_word(self._out, bits, as_bits(rep))
        elif rep != ENUM:
            word = self._field(unbox.src, self._program.layouts.of(rep, 1), 0)
        if rep == ENUM or (rep not in self._program.layouts.stored_scalars and BYTES[rep] <= 4):
            self._assume_immediate(unbox.src, True)
        self._values[unbox.dst] = from_word(self._out, word, rep)

    def _make(self, make: op.Make) -> None:
        self._values[make.dst] = self._built(make.layout, make.fields, make.site, make.cell)

    def _built(self, layout: Layout, fields: Sequence[Reg], site: int, cell: Reg | None = None) -> str:
        out, wanted = self._out, f"ptr %context, i32 {site}, i64 {layout.bytes}"
        if layout.is_immediate:
            payload = to_word(out, self._values[fields[0]], self._rep(fields[0])) if fields else "0"
            return out.value(f"or i64 {out.value(f'shl i64 {payload}, 32')}, {layout.immediate}")
        pointer = out.value(
            f"call ptr @allocate({wanted})" if cell is None else f"call ptr @reuse({wanted}, ptr {self._values[cell]})"
        )
        out.do(f"store i64 {layout.number << 32 | 1}, ptr {pointer}")
        self._store_words(pointer, 1, [reg for _, reg in sorted(zip(layout.slots, fields, strict=True))])
        return out.value(f"ptrtoint ptr {pointer} to i64")

    def _field(self, obj: Reg, layout: Layout, index: int) -> str:
        if layout.is_immediate:
            return self._out.value(f"lshr i64 {self._values[obj]}, 32")
        return self._word(self._pointer(obj), layout.slots[index])

    def _get_field(self, get: op.GetField) -> None:
        self._values[get.dst] = from_word(self._out, self._field(get.obj, get.layout, get.index), self._rep(get.dst))

    def _read_ref(self, read: op.ReadRef) -> None:
        self._values[read.dst] = self._word(self._pointer(read.ref), 1)
        self._retain(op.Retain(read.dst))

    def _unshare(self, unshare: op.Unshare) -> None:
        out = self._out
        tensor = out.value(f"inttoptr i64 {self._word(self._pointer(unshare.ref), 1)} to ptr")
        is_shared, holding = (
            out.value(f"icmp ne i32 {out.value(f'load i32, ptr {tensor}')}, 1"),
            self._word(tensor, TensorWord.HOLDING),
        )
        others = [out.value(f"icmp ne i64 {holding}, {each}") for each in (Holding.OWN, Holding.GIVEN_UP)]
        with out.when(out.value(f"or i1 {is_shared}, {out.value(f'and i1 {others[0]}, {others[1]}')}")):
            later = "_later" * (unshare.site in self._survey.sites_that_may_wait)
            out.do(f"call void @unshare{later}(ptr %context, i32 {unshare.site}, i64 {self._values[unshare.ref]}) cold")

    def _pack(self, pack: op.Pack) -> None:
        self._values[pack.dst] = packed(self._out, self._rep(pack.dst), [self._values[reg] for reg in pack.fields])

    def _unpack(self, unpack: op.Unpack) -> None:
        self._values.update(
            zip(unpack.dsts, unpacked(self._out, self._rep(unpack.src), self._values[unpack.src]), strict=True)
        )

    def _write_ref(self, write: op.WriteRef) -> None:
        cell = self._pointer(write.ref)
        old = self._word(cell, 1)
        store_word(self._out, cell, 1, self._values[write.src], OBJECT)
        self._release_word(old)
        if write.may_cycle:
            self._native.text.declare("declare void @suspect(ptr, i32, i64) nounwind")
            self._out.do(f"call void @suspect(ptr %context, i32 {write.site}, i64 {self._values[write.ref]})")

    def _writable(self, writable: op.Writable) -> None:
        call = f"call i64 @writable(ptr %context, i32 {writable.site}, i64 {self._values[writable.src]})"
        self._values[writable.dst] = self._out.value(call)

    # Counts

    def _assume_immediate(self, reg: Reg, holds: bool) -> None:
        """So that its counts need no test."""
        low_bit = self._out.value(f"and i64 {self._values[reg]}, 1")
        self._out.do(f"call void @llvm.assume(i1 {self._out.value(f'icmp eq i64 {low_bit}, {int(holds)}')})")

    def _retain(self, retain: op.Retain) -> None:
        self._out.do(f"call void @retain(i64 {self._values[retain.obj]})")

    def _release(self, release: op.Release) -> None:
        self._release_word(self._values[release.obj])

    def _release_word(self, word: str) -> None:
        if self._survey.has_drop:
            return drops.release(self._out, word)
        self._out.do(f"call void @release(ptr %context, i64 {word})")

    def _dismantle(self, dismantle: op.Dismantle) -> None:
        if dismantle.layout.is_immediate:
            return
        out, layout, pointer = self._out, dismantle.layout, self._pointer(dismantle.obj)
        counted = [index for index, rep in enumerate(layout.reps) if rep == OBJECT]
        if len(counted) > MAX_LISTED:
            return self._dismantle_by_loops(dismantle)
        fields = {index: self._word(pointer, layout.slots[index]) for index in counted}
        self._assume_immediate(dismantle.obj, False)
        after = out.label()
        is_last, is_shared = out.branch(out.value(f"call i1 @count_down(i64 {self._values[dismantle.obj]})"))
        out.start(is_last)
        if dismantle.cell is None:
            out.do(f"call void @deallocate(ptr %context, ptr {pointer}, i64 {layout.bytes})")
        for index in sorted(set(counted).difference(dismantle.kept)):
            self._release_word(fields[index])
        has_died = out.block
        out.do(f"br label %{after}")
        out.start(is_shared)
        for index in dismantle.kept:
            out.do(f"call void @retain(i64 {fields[index]})")
        out.do(f"br label %{after}")
        out.start(after)
        if dismantle.cell is not None:
            self._values[dismantle.cell] = out.value(f"phi ptr [{pointer}, %{has_died}], [null, %{is_shared}]")

    def _dismantle_by_loops(self, dismantle: op.Dismantle) -> None:
        if slots := [dismantle.layout.slots[index] for index in dismantle.kept]:
            self._over_slots("retain_words", [self._pointer(dismantle.obj)], slots)
        self._release_word(self._values[dismantle.obj])
        if dismantle.cell is not None:
            self._values[dismantle.cell] = "null"

    def _over_slots(self, function: str, pointers: Sequence[str], slots: Sequence[int]) -> None:
        """Call a loop of `tables.ll`."""
        self._native.text.declare(_tables())
        table = self._native.text.constant(struct.pack(f"<{len(slots)}i", *slots))
        self._out.do(f"call void @{function}({', '.join([f'ptr {x}' for x in (*pointers, table)])}, i64 {len(slots)})")

    def _free_cell(self, free: op.FreeCell) -> None:
        out, cell = self._out, self._values[free.cell]
        with out.when(out.value(f"icmp ne ptr {cell}, null")):
            out.do(f"call void @deallocate(ptr %context, ptr {cell}, i64 {free.layout.bytes})")
