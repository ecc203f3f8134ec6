"""The functions and types that `relay.transform.gradient` has made.

It gives a bare function, which a script may put in any module. So a module takes from here what such a function needs.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Function, Global
from ...ir.module import Module
from ...ir.traversal import data_types_used, globals_used, map_nodes, reachable


class Generated:
    module = Module()

    @classmethod
    def beside(cls, module: Module) -> Module:
        """With all of them, so that new names differ from theirs."""
        own = cls.module
        return replace(module, functions=own.functions.update(module.functions), types=own.types.update(module.types))

    @classmethod
    def keep(cls, after: Module, before: Module, entry: str) -> Module:
        """Those that `after` adds for `entry`. Gives it with names for them that no script is likely to use."""
        prefix = f"_gradient{len(cls.module.functions)}_"
        names = {name: prefix + name for name in after.functions if name != entry and name not in before.functions}

        def renamed(function: Function) -> Function:
            return map_nodes(function, Global, lambda each: replace(each, name=names.get(each.name, each.name)))

        functions = {new: renamed(after.functions[old]) for old, new in names.items()}
        types = {name: each for name, each in after.types.items() if name not in before.types}
        cls.module = replace(cls.module.with_functions(functions), types=cls.module.types.update(types))
        return replace(after, functions=before.functions.update({**functions, entry: renamed(after.functions[entry])}))

    @classmethod
    def supply(cls, module: Module, function: Function) -> Module:
        own = cls.module
        lacking = [name for name in globals_used(function) if name not in module.functions] if own.functions else []
        if not any(name in own.functions for name in lacking):
            return module
        found = reachable([name for name in lacking if name in own.functions], own.functions)
        functions = {name: each for name, each in found.items() if name not in module.functions}
        used = data_types_used(functions.values(), (), cls.beside(module).types)
        types = {name: own.types[name] for name in used if name in own.types and name not in module.types}
        return replace(module.with_functions(functions), types=module.types.update(types))
