"""TVM's tree of modules. It has no files: code offers names to it, and the import system is taught to find them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from ...base.discovery import import_all
from ...base.errors import Error
from ...ir.spelling import correction

_T = TypeVar("_T")
_ROOT = __name__.partition("._core")[0]
_PACKAGES = ("_core", "_relay", "_relax", "_te", "_nn")  # those that have files, in the order in which they load
_OWN_PACKAGES = tuple(f"{_ROOT}.{package}" for package in _PACKAGES)

OFFERED: dict[str, dict[str, Any]] = {"": {}}  # by the path after `tvm.`
_modules: dict[str, ModuleType] = {}


class MissingNameError(Error, AttributeError):
    def __init__(self, path: str) -> None:
        parent, _, name = path.rpartition(".")
        hint = correction(name, OFFERED.get(parent, ()))
        covered = "docs/compat_names.md lists the names that it covers"
        super().__init__(f"batonvm.compat does not have `tvm.{path}`", None, f"{hint} {covered}" if hint else covered)


class _Namespace(ModuleType):
    """A name that is lacking can be imported, as one of these. Any use of it then fails."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{_ROOT}.{path}")
        self.__path__, self._path = [], path

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return list(OFFERED.get(self._path, ()))
        raise AttributeError(name) if name.startswith("__") else MissingNameError(f"{self._path}.{name}")

    def __call__(self, *args: Any, **named: Any) -> NoReturn:
        raise MissingNameError(self._path)

    __mro_entries__ = __instancecheck__ = __getitem__ = __call__


def namespace(path: str) -> ModuleType:
    if path not in _modules:
        _modules[path] = _Namespace(path) if path else sys.modules[_ROOT]
    return _modules[path]


def offer(places: str, **values: Any) -> None:
    """Put values in each of the modules `places`, which are separated by spaces. `tvm` is the root."""
    for place in places.split():
        path = "" if place == "tvm" else place
        if path not in OFFERED:
            OFFERED[path] = {}
            parent, _, name = path.rpartition(".")
            if name not in OFFERED.get(parent, ()):  # a function may hide the module of its name, as in TVM
                offer(parent or "tvm", **{name: namespace(path)})
        OFFERED[path] |= values
        vars(namespace(path)).update(values)


def offered(places: str, *names: str) -> Callable[[_T], _T]:
    """Offer a function or a class under `names`, or else under its own."""

    def register(value: Any) -> Any:
        offer(places, **dict.fromkeys(names or [value.__name__], value))
        return value

    return register


class _Finder:
    def __init__(self, root: str, top: str) -> None:
        self._prefix, self._top = f"{root}.", f"{top}." if top else ""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_ours = name.startswith(self._prefix) and not name.startswith(_OWN_PACKAGES)
        return ModuleSpec(name, self, is_package=True) if is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return namespace(self._top + spec.name.removeprefix(self._prefix))

    def exec_module(self, module: ModuleType) -> None:
        pass


def _root_attribute(name: str) -> Any:
    raise AttributeError(name) if name.startswith("__") or name in _PACKAGES else MissingNameError(name)


def load_implementation(root: str) -> None:
    for package in _OWN_PACKAGES:
        import_all(package)
    vars(namespace("")).update(__getattr__=_root_attribute, __all__=list(OFFERED[""]))
    serve_as(root)


def serve_as(root: str, top: str = "") -> None:
    """Make `import root` give the module `top`, and so on below it.

    The modules that exist are entered at once, so that importing one never hides a function of its name.
    """
    paths = [path for path in OFFERED if not top or path.partition(".")[0] == top]
    sys.modules.update({f"{root}.{path.removeprefix(top).lstrip('.')}".rstrip("."): namespace(path) for path in paths})
    sys.meta_path.insert(0, _Finder(root, top))
