"""The archive of `archive.py` within JSON, which is what `tvm.ir.save_json` gives here."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

from ...base.errors import CompileError, Source, Span
from ...ir.module import Module
from .archive import archived, unarchived

_KEY = "batonvm_archive"


def to_json(root: Any) -> str:
    return json.dumps({_KEY: base64.b64encode(archived(root, whole_sources=False)).decode()})


def is_own_json(text: str) -> bool:
    return bool(re.match(rf'\s*\{{\s*"{_KEY}"', text))


def from_json(source: Source) -> Any:
    try:
        return unarchived(base64.b64decode(json.loads(source.text)[_KEY]))
    except (ValueError, TypeError, RecursionError, CompileError) as error:
        raise CompileError(f"this JSON cannot be read: {getattr(error, 'message', error)}", Span(source)) from None


def module_from_json(source: Source) -> Module | None:
    """None if TVM wrote it."""
    if not is_own_json(source.text):
        return None
    if not isinstance(module := from_json(source), Module):
        raise CompileError("this JSON holds something other than a module", Span(source))
    return module
