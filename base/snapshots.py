"""What a file held when it was read, whatever happens to it later.

A mapping of the file itself would change with it, and kill the process if it were truncated. A copy in memory would
hold every weight a second time beside its packed form. So a large file is copied to a temporary one without a name,
which nobody else can reach, and that is mapped.
"""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import weakref
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .arrays import owner_of
from .parallel import in_parallel

_LEAST_MAPPED = 1 << 20
_PART_BYTES = 1 << 24  # for one thread
_CHUNK_BYTES = 1 << 19  # which stay in its cache between reading, hashing and writing
_ON_DISK = "/var/tmp"  # `/tmp` is often memory


class Snapshot(NamedTuple):
    content: np.ndarray  # read-only bytes
    digest: bytes


def snapshot_of(path: Path) -> Snapshot:
    """Where no temporary file can be written, the content stays in memory."""
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) >= _LEAST_MAPPED:
            with suppress(OSError):
                return _copied_to_disk(file, size)
        content = file.read()
    return Snapshot(np.frombuffer(content, "uint8"), hashlib.sha256(content).digest())


def release(array: np.ndarray) -> None:
    """If it lies in a mapped snapshot, that leaves this process's memory until it is read again."""
    if isinstance(mapping := owner_of(array).base, _Mapping):
        mapping.release()


def _copied_to_disk(file: BinaryIO, size: int) -> Snapshot:
    import tempfile  # on first use, to keep start-up short

    folder = _ON_DISK if "TMPDIR" not in os.environ and os.access(_ON_DISK, os.W_OK) else None
    with tempfile.TemporaryFile(dir=folder) as copy:
        parts = [range(start, min(start + _PART_BYTES, size)) for start in range(0, size, _PART_BYTES)]
        digests = in_parallel([partial(_copy, file.fileno(), copy.fileno(), part) for part in parts])
        return Snapshot(np.asarray(_Mapping(copy.fileno(), size)), hashlib.sha512(b"".join(digests)).digest())


def _copy(source: int, target: int, part: range) -> bytes:
    """Gives the digest of the very bytes that it wrote, since the file may be changing."""
    digest = hashlib.sha256()
    for start in part[::_CHUNK_BYTES]:
        digest.update(chunk := os.pread(source, length := min(_CHUNK_BYTES, part.stop - start), start))
        if os.pwrite(target, chunk, start) < length:
            raise OSError("the file has shrunk, or the disk is full")
    return digest.digest()


class _Mapping:
    """Python's `mmap` would keep a descriptor open, and a model may have a file for each of its weights."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError("the file cannot be mapped")
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
        self.release = partial(_libc().madvise, address, size, mmap.MADV_DONTNEED)
        weakref.finalize(self, _libc().munmap, address, size).atexit = False


@cache
def _libc() -> Any:
    libc, region = ctypes.CDLL(None), [ctypes.c_void_p, ctypes.c_size_t]
    libc.mmap.restype, libc.mmap.argtypes = ctypes.c_void_p, [*region, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.madvise.argtypes, libc.munmap.argtypes = [*region, ctypes.c_int], region
    return libc
