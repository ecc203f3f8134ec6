"""Machine code on disk. A damaged, missing or unwritable cache only costs time."""

from __future__ import annotations

import hashlib
import os
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite

from ..ir.atomic import write_atomically
from ..ir.errors import Error

MAX_BYTES = 256 << 20
_SUFFIX = ".code"
_COMPILER = ("ir", "ops", "kernels", "vm")  # the folders whose source decides what code a key stands for
_DIGEST_BYTES = 32
_STALE_SECONDS = 3600  # after which a half-written file has no writer


def folder() -> Path | None:
    chosen = os.environ.get("BATONVM_CACHE")
    if chosen:
        return None if chosen == "off" else Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "batonvm")


def cached(key: Callable[[], bytes | None], make: Callable[[], Sequence[bytes]]) -> Sequence[bytes]:
    """What `make` gives. `key` tells all that this depends on but the compiler's version, or None if it cannot."""
    if (home := folder()) is None or (content := key()) is None:
        return make()
    path = home / (hashlib.sha256(version() + content).hexdigest() + _SUFFIX)
    if (parts := _read(path)) is None:
        _store(path, parts := make())
    return parts


@cache
def version() -> bytes:
    """The source itself, since an editable install changes without a new number."""
    root = Path(__file__).parent.parent
    files = sorted(path for name in _COMPILER for path in (root / name).iterdir() if path.suffix in (".py", ".ll"))
    return hashlib.sha256(b"".join([llvmlite.__version__.encode(), *map(Path.read_bytes, files)])).digest()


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
        _trim(path.parent)


def _trim(home: Path) -> None:
    """Remove the entries that were used longest ago. The folder may hold the user's other files too."""
    entries, total = [], 0
    for entry in os.scandir(home):
        if entry.name.endswith(_SUFFIX) and len(entry.name) == 2 * _DIGEST_BYTES + len(_SUFFIX):
            entries.append(entry)
        elif (
            entry.name.endswith(".partial")
            and f"{_SUFFIX}." in entry.name
            and time.time() - entry.stat().st_mtime > _STALE_SECONDS
        ):
            os.unlink(entry)
    for entry in sorted(entries, key=lambda entry: -entry.stat().st_mtime):
        if (total := total + entry.stat().st_size) > MAX_BYTES:
            os.unlink(entry)
