"""What a user's converter sees of the import of a PyTorch graph into Relax."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ...base.contexts import setting
from ...base.signatures import signature_of
from ...ir.expr import Block
from ...ir.module import Module
from .._core.importing import converters_in
from .._core.objects import refused
from .builder import BlockBuilder
from .expressions import Expr, view


class _Values:
    """By the nodes of the graph."""

    def __init__(self, value_of: Callable[[Any], Any]) -> None:
        self._value_of = value_of

    def __getitem__(self, node: Any) -> Any:
        return view(self._value_of(node))


class GraphImporter:
    """A converter reads the values of nodes in `env`, and emits into `block_builder`."""

    def __init__(self) -> None:
        self.block_builder, self.env = BlockBuilder(), _Values({}.__getitem__)
        self.named_modules: dict[str, Any] = {}

    def retrieve_args(self, node: Any) -> Any:
        return self._retrieve_args(node.args)

    def _retrieve_args(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return (list if isinstance(value, list) else tuple)(map(self._retrieve_args, value))
        if isinstance(value, Mapping):
            return {key: self._retrieve_args(part) for key, part in value.items()}
        return self.env[value] if hasattr(value, "all_input_nodes") else value

    @staticmethod
    def shape_of(tensor: Any) -> Any:
        return tensor.struct_info.shape if isinstance(tensor, Expr) else tensor.shape

    @contextmanager
    def _converting(self, given: Any) -> Iterator[None]:
        from ...frontend.pytorch.custom import custom_converters

        self.block_builder = BlockBuilder()
        converters = {key: partial(self._block, each) for key, each in converters_in(given).items()}
        with setting(custom_converters, converters):
            yield

    def _block(self, converter: Callable[..., Any], node: Any, value_of: Callable[[Any], Any]) -> tuple[Block, Module]:
        """TVM gives the importer only to a function's converter, so that of a module or a method may lack it."""
        builder, self.env = self.block_builder, _Values(value_of)
        builder._entered.stack.append(builder)
        builder._begin_dataflow_block()
        try:
            result = converter(*(node, self)[: len(signature_of(converter).parameters)])
            if not isinstance(result, Expr | list | tuple):
                raise refused(f"the converter of `{node.name}` must give a Relax value, not a {type(result).__name__}")
            result = builder.emit(result)
        finally:
            block = builder._end_block()
            builder._entered.stack.pop()
        return replace(block._node, result=result._node), builder.get()._written

    def _with_definitions(self, module: Module) -> Module:
        """Add the functions and kernels that the converters made."""
        own = self.block_builder.get()._written
        return replace(module, functions=own.functions.update(module.functions), kernels=own.kernels)
