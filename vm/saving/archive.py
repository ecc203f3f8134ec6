"""The bytes of a `.bvm` file: a header, a table of records and their arrays. `docs/executables.md` gives the format."""

from __future__ import annotations

import hashlib
import json
import math
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...base.arrays import Twins, aligned_copy, bytes_of
from ...base.errors import CompileError, Source, Span
from ...base.snapshots import release
from ...frontend.executable_files import MAGIC
from ...frontend.file_kinds import HEAD_BYTES, file_kind
from ...ir.dtypes import TABLE, advice_on, is_available
from ...ir.limits import recursion_in_c
from .records import Table, read_table

FORMAT_VERSION = 3
_HEADER = struct.Struct("<8sQQ32sQ")  # magic, version, the file's length, checksum, the table's length
_CHECKED_FROM = _HEADER.size - 8
_ALIGNMENT = 64
_QUOTED_CHARACTERS = 200  # after a place: more than an error shows


def archived(root: Any, whole_sources: bool = True) -> bytes:
    return b"".join(archive_pieces(root, whole_sources))


def archive_pieces(root: Any, whole_sources: bool = True) -> Iterator[Any]:
    """The file as a series of buffers, among which are the arrays themselves."""
    table = Table(root)
    if not whole_sources:
        _keep_only_quoted_lines(table)
    document, arrays = table.written()
    stored, document["arrays"] = _laid_out(arrays)
    document["version"] = FORMAT_VERSION  # the checksum does not cover the header's
    text = zlib.compress(json.dumps(document, separators=(",", ":")).encode())
    length, checksum = _CHECKED_FROM, hashlib.sha256()
    for piece in _checked_pieces(text, stored):
        length += len(piece)
        checksum.update(piece)
    yield _HEADER.pack(MAGIC, FORMAT_VERSION, length, checksum.digest(), 0)[:_CHECKED_FROM]
    yield from _checked_pieces(text, stored)


def _checked_pieces(text: bytes, arrays: list[np.ndarray]) -> Iterator[Any]:
    yield struct.pack("<Q", len(text)) + text + _padding(len(text))
    for array in arrays:
        yield from (bytes_of(array).data, _padding(array.nbytes))
        release(array)


def _padding(length: int) -> bytes:
    return bytes(-length % _ALIGNMENT)


def _laid_out(arrays: list[np.ndarray]) -> tuple[list[np.ndarray], list[Any]]:
    """The arrays to store, and where each of all is. Functions that were compiled apart hold equal weights."""
    offsets: dict[int, int] = {}
    stored, places, end = [], [], 0
    for array in map(Twins().first, arrays):
        if id(array) not in offsets:
            offsets[id(array)], end = end, end + array.nbytes + len(_padding(array.nbytes))
            stored.append(array)
        places.append([array.dtype.name, array.shape, offsets[id(array)]])
    return stored, places


def _keep_only_quoted_lines(table: Table) -> None:
    """A source may be mostly weights. Each place keeps its line and its column."""
    places: defaultdict[Source, list[Span]] = defaultdict(list)
    for span in table.objects:
        if isinstance(span, Span):
            places[span.source].append(span)
    for source, spans in places.items():
        text, pieces, done, dropped = source.text, [], 0, 0
        for span in sorted(spans, key=lambda span: span.start):
            if (line_start := text.rfind("\n", done, span.start) + 1) > done:
                pieces.append("\n" * text.count("\n", done, line_start))
                done, dropped = line_start, dropped + line_start - done - len(pieces[-1])
            end = span.start + len(text[span.start : span.start + _QUOTED_CHARACTERS].partition("\n")[0])
            pieces.append(text[done:end])
            done = max(done, end)
            table.replace(span, start=span.start - dropped, end=min(span.end, end) - dropped)
        table.replace(source, text="".join(pieces) + "\n" * bool(text))


def checksum_of(content: bytes) -> bytes:
    return _HEADER.unpack_from(content)[3]


def unarchived(content: bytes | memoryview) -> Any:
    """A `CompileError` says what is wrong with the bytes. If they are aligned, the arrays are views of them."""
    table_end = _HEADER.size + _checked_table_length(content)
    data = _aligned(np.frombuffer(content, "uint8")[table_end + len(_padding(table_end)) :])
    try:
        with recursion_in_c():
            document = json.loads(zlib.decompress(content[_HEADER.size : table_end]))
        if document.get("version", version := _HEADER.unpack_from(content)[1]) != version:
            raise CompileError("it is damaged: its header and its table give different versions")
        for name in {name for name, _, _ in document["arrays"]}.intersection(TABLE):
            if not is_available(name):
                raise CompileError(f"it holds tensors of {name}", help=advice_on(name))
        places = document["arrays"]
        return read_table(document, [np.frombuffer(data, t, math.prod(s), at).reshape(s) for t, s, at in places])
    except (zlib.error, LookupError, TypeError, ValueError) as error:
        raise CompileError(f"its checksum holds, but batonvm did not write its records ({error!r})") from None


def _checked_table_length(content: bytes | memoryview) -> int:
    if not MAGIC.startswith(content[: len(MAGIC)]):
        raise _refusal_of_another_kind(bytes(content[:HEAD_BYTES]))
    if len(content) < _HEADER.size:
        raise CompileError(f"it is cut short, after {len(content)} bytes")
    _, version, length, checksum, table_length = _HEADER.unpack_from(content)
    if version > FORMAT_VERSION:
        known = f"this batonvm reads up to version {FORMAT_VERSION}"
        raise CompileError(f"it has the later format version {version}, and {known}", help="upgrade to a newer batonvm")
    if len(content) < length:
        raise CompileError(f"it is cut short: it has {len(content):,} of {length:,} bytes")
    if not version or len(content) > length or hashlib.sha256(memoryview(content)[_CHECKED_FROM:]).digest() != checksum:
        raise CompileError("it is damaged: its checksum does not hold")
    return table_length


def _refusal_of_another_kind(content: bytes) -> CompileError:
    if kind := file_kind(content):
        return CompileError(f"it is {kind.what}", help=kind.advice)
    return CompileError("it is not an executable that batonvm saved, or its first bytes are damaged")


def _aligned(data: np.ndarray) -> np.ndarray:
    return aligned_copy(data) if data.flags.writeable or data.ctypes.data % _ALIGNMENT else data
