"""The kernels that come about while a script's functions are read, as `R.emit_te` makes them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar

from ...base.contexts import setting
from ...ir.module import Module
from ...passes.machinery.module_builder import ModuleBuilder

_members: ContextVar[ModuleBuilder | None] = ContextVar("members of the module that is read", default=None)
members_being_read = _members.get


def collecting_kernels(module: Module) -> AbstractContextManager[ModuleBuilder]:
    return setting(_members, ModuleBuilder(module))  # type: ignore[return-value]
