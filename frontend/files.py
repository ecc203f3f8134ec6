"""Read the files that users name. A file that cannot be read is a `CompileError` that names it."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..ir.errors import CompileError, Source
from ..ir.module import Module
from .relay.parser import parse_relay
from .relay.saved_module import read_saved_module
from .relay.tensor_records import decode_params

_OTHER_LANGUAGES = {".py": "TVMScript", ".onnx": "ONNX"}


@contextmanager
def _reading(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise CompileError(f"cannot read {path} as {expected}: {error}") from None


def read_module(path: Path) -> Module:
    if language := _OTHER_LANGUAGES.get(path.suffix):
        raise CompileError(f"{path} is {language}, which is not supported: only Relay is")
    with _reading(path, "UTF-8 text"):
        source = Source(str(path), path.read_text("utf-8-sig"))
    return read_saved_module(source) if path.suffix == ".json" else parse_module(source)


def parse_module(source: Source) -> Module:
    """No Relay text starts as a JSON object does."""
    return read_saved_module(source) if re.match(r'\s*\{\s*"', source.text) else parse_relay(source)


def read_tensor(path: Path) -> np.ndarray:
    with _reading(path, "a .npy file"), path.open("rb") as file:
        return np.lib.format.read_array(file)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Named tensors from NumPy's `.npz`, or under any other suffix from what TVM's `save_param_dict` wrote."""
    if path.suffix != ".npz":
        with _reading(path, "a .params file"):
            return decode_params(path.read_bytes())
    with _reading(path, "a .npz file"), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return {name: np.asarray(archive[name]) for name in archive.files}
