"""Read the files that users name. A file that cannot be read is a `CompileError` that names it.

A reader is imported on first use, since a run needs at most one of them.
"""

from __future__ import annotations

import importlib
import importlib.util
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..base.arrays import aligned_empty
from ..base.errors import CompileError, Source, Span
from ..ir.dtypes import BYTES, EMULATED_FLOATS, is_available
from ..ir.module import Module
from .executable_files import is_saved_executable
from .file_kinds import HEAD_BYTES, NPY, NPZ, ONNX, TVM_PARAMS, FileKind, file_kind
from .onnx.model_files import ModelFiles
from .relay.parser import parse_relay
from .relay.tensor_records import decode_params

_PYTHON_LINE = re.compile(r"^[ \t]*(class \w+.*:|def \w+[(\[]|import \w|from [\w.]+ import |@[IRT]\.\w)", re.MULTILINE)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_RELAY_LINE = re.compile(r"^[ \t]*(def +@|#\[version)", re.MULTILINE)


@contextmanager
def _reading(path: Path, expected: str, damage: type[Exception] = ValueError) -> Iterator[None]:
    """`damage` is how the reader refuses a file. NumPy's passes on whatever `ast`, `zipfile` or a codec raises."""
    try:
        yield
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror or error}") from None
    except (damage, MemoryError) as error:
        raise CompileError(f"cannot read {path} as {expected}: {error}") from None


@contextmanager
def _naming_another_kind(path: Path, head: bytes, wanted: str, *own: FileKind) -> Iterator[None]:
    """Where a file is refused and is none of the kinds `own`, say what it is."""
    try:
        yield
    except CompileError:
        if (kind := file_kind(head, path.suffix)) is None or kind in own:
            raise
        raise CompileError(f"{path} is not {wanted}, but {kind.what}", help=kind.advice) from None


JsonReader = Callable[[Source], Module | None]  # is asked before the reader of TVM's JSON


def read_module(path: Path, name: str | None = None, own_json: JsonReader | None = None) -> Module:
    """`name` chooses among the modules of a script."""
    if is_saved_executable(path):
        advice = "`batonvm run`, `check` and `show` take it, and so does `batonvm.load_executable`"
        raise CompileError(f"{path} is a saved executable, and this needs the program itself", help=advice)
    content, suffix = read_bytes(path), path.suffix.lower()
    with _naming_another_kind(path, content, "Relay or TVMScript"):
        source = _decoded(path, content)
        return _parse_as(suffix if suffix in (".json", ".py") else _suffix_for(source.text), source, name, own_json)


def require_onnx() -> None:
    if not importlib.util.find_spec("onnx"):
        raise CompileError("reading ONNX needs the package `onnx`", help="pip install 'batonvm[onnx]'")


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" and not is_saved_executable(path)


def open_onnx(path: Path, name: str | None) -> ModelFiles:
    _refuse_choice(name, str(path))
    with _reading(path, "a file"):
        return ModelFiles(path)


def read_onnx(files: ModelFiles, bind: Callable[..., Any] | None = None) -> Module:
    with _naming_another_kind(files.path, files.own.content[:HEAD_BYTES].tobytes(), "an ONNX model", ONNX):
        require_onnx()
        from .onnx import reader

        model = reader.read_model(files)
    return reader.import_model(model, str(files.path), bind, files=files)


def _decoded(path: Path, content: bytes) -> Source:
    with _reading(path, "UTF-8 text"):
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "surrogateescape").read()
    source = Source(str(path), text)
    if found := _STRAY_BYTE.search(text):
        raise CompileError("this is not UTF-8 text", Span(source, *found.span()))
    return source


def parse_module(source: Source, name: str | None = None, own_json: JsonReader | None = None) -> Module:
    return _parse_as(_suffix_for(source.text), source, name, own_json)


def _suffix_for(text: str) -> str:
    """No Relay text starts as a JSON object does, or has a line that starts as a Python definition does."""
    if re.match(r'\s*\{\s*"', text):
        return ".json"
    return ".py" if _PYTHON_LINE.search(text) and not _RELAY_LINE.search(text) else ".rly"


def _parse_as(suffix: str, source: Source, name: str | None, own_json: JsonReader | None) -> Module:
    if suffix == ".py":
        from .relax.reader import parse_relax

        return parse_relax(source, name)
    _refuse_choice(name, source.name)
    if suffix == ".json":
        from .relay.saved_module import read_saved_module

        return (own_json and own_json(source)) or read_saved_module(source)
    return parse_relay(source)


def _refuse_choice(name: str | None, origin: str) -> None:
    """Whoever names a module here most likely means a function, and must not get `main` in silence."""
    if name is not None:
        advice = "to choose a function, use `--entry NAME`, or `executable[NAME]` from Python"
        raise CompileError(f"{origin} is not TVMScript, so it has no module {name!r} to choose", help=advice)


def read_bytes(path: Path) -> bytes:
    with _reading(path, "a file"):
        return path.read_bytes()


def read_aligned(path: Path) -> memoryview:
    """The bytes start on a cache line, so that kernels can read weights where they lie."""
    with _opened(path) as (file, _):
        content = aligned_empty([file.seek(0, io.SEEK_END)], "uint8").data
        file.seek(0)
        return content[: file.readinto(content)].toreadonly()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.BufferedReader | io.BytesIO, bytes]]:
    """The file and its first bytes. NumPy seeks, so a pipe is read whole."""
    with _reading(path, "a file", MemoryError), path.open("rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        head = file.read(HEAD_BYTES)
        file.seek(0)
        yield file, head


def read_tensor(path: Path) -> np.ndarray:
    what = "a .npy file"
    with _opened(path) as (file, head), _naming_another_kind(path, head, what, NPY), _reading(path, what, Exception):
        return _as_it_was(np.lib.format.read_array(file))


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Named tensors from NumPy's `.npz`, or from what TVM's `save_param_dict` wrote."""
    with _opened(path) as (file, head), _naming_another_kind(path, head, "a .npz or .params file", NPZ, TVM_PARAMS):
        kind = file_kind(head) or (NPZ if path.suffix.lower() == ".npz" else TVM_PARAMS)
        if kind is not NPZ:
            with _reading(path, "a .params file"):
                return decode_params(file.read())
        with _reading(path, "a .npz file", Exception), np.lib.npyio.NpzFile(file) as archive:
            return {name: _as_it_was(np.asarray(archive[name])) for name in archive.files}


def _as_it_was(array: np.ndarray) -> np.ndarray:
    """NumPy saves a dtype of another package as so many bytes, which here tell it if only one has that size."""
    fitting = [name for name in EMULATED_FLOATS if array.dtype == f"V{BYTES[name]}" and is_available(name)]
    return array.view(fitting[0]) if len(fitting) == 1 else array
