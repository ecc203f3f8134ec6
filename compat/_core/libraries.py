"""`export_library` and `load_module`. Whatever its suffix, the file is a saved executable and no shared library."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...frontend.files import read_aligned
from ...vm.executable import Executable, restored
from .modules import language_of
from .namespaces import offered
from .objects import blamed
from .timing import RuntimeModule

LIBRARIES: dict[str, Callable[[Executable], RuntimeModule]] = {}  # what is loaded, by language


class Exportable(RuntimeModule):
    def _whole(self) -> Executable:
        raise NotImplementedError

    def export_library(self, file_name: Any, *args: Any, **options: Any) -> None:
        with blamed():
            self._whole().save(file_name)


@offered("runtime runtime.module")
def load_module(path: Any, fmt: str = "") -> RuntimeModule:
    with blamed():
        executable = restored(read_aligned(Path(path)), str(path))
    return LIBRARIES[language_of(executable.module)](executable)
