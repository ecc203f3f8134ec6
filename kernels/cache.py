"""Machine code on disk. A damaged, missing or unwritable cache only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import re
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding

from ..base.atomic import write_atomically
from ..base.errors import Error

MAX_BYTES = 256 << 20
_SUFFIX = ".code"
_FOLDERS = ("base", "ir", "ops", "kernels", "vm")  # whose source, at any depth, decides what code a key stands for
ROOT = Path(__file__).parents[1]
SOURCE_FOLDERS = tuple(f"{ROOT / name}{os.sep}" for name in _FOLDERS)
_DIGEST_BYTES = 32
_ENTRY = re.compile(r"[0-9a-f]{64}\.code")
_HALF_WRITTEN = re.compile(rf"\.{_ENTRY.pattern}\.\w+\.partial")
_BLOCK_BYTES = 4096  # what a file system takes for even the smallest entry
_TALLY = "batonvm.tally"  # grows by a byte for each block that is stored, so that a miss need not list the folder
_IMPORT_TIME = time.time()
_STALE_SECONDS = 3600  # after which a half-written file has no writer


def folder() -> Path | None:
    chosen = os.environ.get("BATONVM_CACHE")
    if chosen:
        return None if chosen == "off" else Path(chosen)
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "batonvm")
    return usual if usual.is_absolute() else None  # as for a container's user who has no home


def cached(key: bytes, make: Callable[[], Sequence[bytes]]) -> Sequence[bytes]:
    """What `make` gives. `key` tells all that this depends on but the compiler's version."""
    if (parts := looked_up(key)) is None:
        store(key, parts := make())
    return parts


def looked_up(key: bytes) -> Sequence[bytes] | None:
    return None if (path := _path_of(key)) is None else _read(path)


def store(key: bytes, parts: Sequence[bytes]) -> None:
    if path := _path_of(key):
        _store(path, parts)


def _path_of(key: bytes) -> Path | None:
    return (home := folder()) and home / (hashlib.sha256(version() + _float_mode() + key).hexdigest() + _SUFFIX)


@cache
def version() -> bytes:
    llvm = f"{llvmlite.__version__} {llvmlite.binding.llvm_version_info}".encode()
    return hashlib.sha256(llvm + digest_of_source(SOURCE_FOLDERS)).digest()


def digest_of_source(places: Iterable[str | Path]) -> bytes:
    """Of files and folders. It takes the source itself, since an editable install changes without a new number."""
    found = [path for place in map(Path, places) for path in (place, *place.rglob("*"))]
    files = sorted(path for path in found if path.suffix in (".py", ".ll", ".rly"))
    if any(_IMPORT_TIME < path.stat().st_ctime <= time.time() for path in files):
        return os.urandom(_DIGEST_BYTES)  # upgraded under this process, which runs what the files held before
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def is_in_version(declared: type) -> bool:
    """Whether the source of a class and of its methods is the compiler's own. A module's name does not tell."""
    methods = [getattr(member, "__func__", member) for member in vars(declared).values()]
    files = [_file_of(method) for method in methods if isinstance(method, FunctionType)]
    home = getattr(sys.modules.get(declared.__module__), "__file__", None) or ""
    return all(file.startswith(SOURCE_FOLDERS) for file in (home, *files))


def _file_of(function: Any) -> str:
    """It sees through `contextmanager` alone, since a patch may wrap what it replaces."""
    file = function.__code__.co_filename
    return _file_of(function.__wrapped__) if file == contextlib.__file__ else file


def _float_mode(least: float = math.ulp(0), one: float = 1.0) -> bytes:
    """Shows whether this thread flushes subnormals and how it rounds, which the constants of a kernel may reflect."""
    return struct.pack("4d", least * one, one + 2**-60, one - 2**-60, one + 3 * 2**-54)


def _checksum(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()  # with the name, so one entry cannot pass for another


def _read(path: Path) -> list[bytes] | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:_DIGEST_BYTES] != _checksum(path, body := content[_DIGEST_BYTES:]):
        return None
    with suppress(OSError):
        path.touch()  # it has been used
    parts, start = [], 0
    while start < len(body):
        start += 8 + (size := struct.unpack_from("<Q", body, start)[0])
        parts.append(body[start - size : start])
    return parts


def _store(path: Path, parts: Sequence[bytes]) -> None:
    body = b"".join(struct.pack("<Q", len(part)) + part for part in parts)
    with suppress(OSError, Error):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, lambda file: file.write(_checksum(path, body) + body))
        _count(path.parent, _blocks(_DIGEST_BYTES + len(body)))


def _blocks(size: int) -> int:
    return math.ceil(size / _BLOCK_BYTES)


def _count(home: Path, blocks: int) -> None:
    """Appending needs no lock between processes."""
    with (home / _TALLY).open("ab", buffering=0) as tally:
        was_counted = tally.tell() > 0
        tally.write(bytes(blocks))
        if not was_counted or tally.tell() > _blocks(MAX_BYTES):
            tally.truncate(1)  # so that others do not start on it too
            tally.write(bytes(max(_trim(home) - 1, 0)))


def _trim(home: Path) -> int:
    """Make room for many misses, at the cost of the entries that were used longest ago. Gives the blocks kept."""
    total = kept = 0
    for _, size, path in sorted(_entries(home), reverse=True):
        if (total := total + _blocks(size)) <= _blocks(MAX_BYTES * 3 // 4):
            kept = total
        else:
            with suppress(OSError):
                os.unlink(path)
    return kept


def _entries(home: Path) -> Iterator[tuple[float, int, str]]:
    """When each was used, its size and its path. The folder may hold the user's other files too."""
    with os.scandir(home) as files:
        for file in files:
            with suppress(OSError):  # another process has removed it
                if _ENTRY.fullmatch(file.name):
                    yield file.stat().st_mtime, file.stat().st_size, file.path
                elif _HALF_WRITTEN.fullmatch(file.name) and time.time() - file.stat().st_mtime > _STALE_SECONDS:
                    os.unlink(file)
