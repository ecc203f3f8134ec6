"""Read the parameters of a `T.prim_func`, and the declarations of its buffers."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from ...ir import loops
from ...ir.dtypes import INDEX, is_available
from ...ir.limits import MAX_ELEMENTS, MAX_RANK
from ...ir.loops import Body, Buffer, Load, walk
from ...ir.scalar import Const, Local, Scalar, as_dim
from ...ir.user_kernel import standing_alone
from . import kernel_operations as operations
from .kernel_expressions import ExpressionReader, Handle
from .kernel_operations import OperandError, converted
from .script import Script

_LAYOUT_HINTS = ("align", "offset_factor", "buffer_type", "annotations")


class SignatureReader(ExpressionReader):
    def __init__(self, definition: ast.FunctionDef, script: Script, is_new_dialect: bool) -> None:
        super().__init__(script, is_new_dialect)
        self.definition = definition
        self.params: list[Buffer | Local | Handle] = []

    def signature(self) -> None:
        args, returns = self.definition.args, self.definition.returns
        if args.vararg or args.kwarg or args.kwonlyargs or args.posonlyargs or args.defaults:
            raise self.script.error(self.definition, "a kernel takes only plain parameters, without defaults")
        if returns and not (isinstance(returns, ast.Constant) and returns.value is None):
            raise self.script.error(returns, "a kernel cannot return a value", "store it in an output buffer")
        declared: dict[str, Any] = {}
        for position, arg in enumerate(args.args):
            if arg.arg in declared:
                raise self.script.error(arg, f"there are two parameters named `{arg.arg}`")
            declared[arg.arg] = self._plain_param(arg, position)
        self.names.update({name: param for name, param in declared.items() if isinstance(param, Local)})
        for arg in args.args:  # after the scalars, which their shapes may mention
            if declared[arg.arg] is None:
                declared[arg.arg] = self._buffer_param(arg)
        self.names.update(declared)
        self.params = list(declared.values())

    def _plain_param(self, arg: ast.arg, position: int) -> Local | Handle | None:
        if arg.annotation is None:
            raise self.script.error(arg, f"`{arg.arg}` needs a type, such as `T.Buffer(...)`, `T.handle` or `T.int64`")
        name = self.callee(arg.annotation) or self.dotted(arg.annotation) or ""
        if name == "T.handle":
            return Handle(position)
        return Local(name[2:], arg.arg) if is_available(name[2:]) else None

    def _buffer_param(self, arg: ast.arg) -> Buffer:
        match arg.annotation:
            case ast.Call() as call if self.callee(call) in ("T.Buffer", "T.buffer"):
                return self.buffer(arg.arg, call, is_param=True)
            case ast.Subscript(head, inside) if self.dotted(head) == "T.Buffer":
                call = ast.Call(head, inside.elts if isinstance(inside, ast.Tuple) else [inside], [])
                return self.buffer(arg.arg, ast.copy_location(call, arg), is_param=True)
            case ast.expr() as other if name := self.callee(other) or self.dotted(other):
                raise self.unsupported(other, name)
        raise self.script.error(arg, f"the type of `{arg.arg}` must be `T.Buffer(...)`, `T.handle` or a scalar's")

    def buffer(self, name: str, call: ast.Call, is_param: bool, leading: Sequence[str] = ()) -> Buffer:
        if any(keyword.arg == "data" for keyword in call.keywords):
            raise self.script.error(call, "a buffer over another's `data` cannot be run: pointers are not supported")
        given = self.arguments(call, [*leading, "shape"], ["dtype", "scope"], (*_LAYOUT_HINTS, "elem_offset"))
        for keyword in call.keywords:
            if keyword.arg == "elem_offset" and not self._is_open_offset(keyword.value):
                raise self.script.error(keyword, "a buffer with a fixed `elem_offset` is not supported")
        if "scope" in given and (scope := self.value(given["scope"])) not in ("", "global", "local"):
            named = f"the scope `{scope}`" if isinstance(scope, str) else "this scope"
            raise self.script.error(given["scope"], f"{named} is not supported: kernels run on the CPU")
        with self.at(given["shape"]):
            sizes = self._shape(given["shape"], is_param)
        dims = tuple(as_dim(converted(size, INDEX)) for size in sizes)
        buffer = Buffer(dims, self.dtype(given["dtype"]) if "dtype" in given else "float32", name)
        self.shapes[buffer] = sizes
        return buffer

    def _is_open_offset(self, node: ast.expr) -> bool:
        """Whether the offset may be 0, as every tensor's is here. TVM prints an otherwise unused variable."""
        offset = self.value(node)
        return isinstance(offset, Local | str) or getattr(offset, "value", offset) in (0, None)

    def _shape(self, node: ast.expr, is_param: bool) -> tuple[Scalar, ...]:
        written = value if isinstance(value := self.value(node), tuple) else (value,)
        if len(written) > MAX_RANK:
            raise OperandError(f"a tensor may have at most {MAX_RANK} dimensions, not {len(written)}")
        sizes = []
        for each in written:
            size = operations.integer(self.quoted(each, node) if isinstance(each, str) else each, "a size")
            if isinstance(size, Const) and size.value < 0:
                raise OperandError("a size cannot be negative")
            if isinstance(size, Const) and size.value > MAX_ELEMENTS and is_param:
                raise OperandError("this size is too large")
            if any(isinstance(part, Load) for part in walk(size)):
                if is_param:
                    raise OperandError("the shape of a parameter cannot depend on the content of a buffer")
                size = self.let("size", size)  # what it reads may change
            sizes.append(size)
        return tuple(sizes)

    def match_buffer(self, name: str, call: ast.Call) -> Buffer:
        source = call.args[0] if call.args else None
        handle = self.value(source) if isinstance(source, ast.Name) else None
        if not isinstance(handle, Handle) or len(self.bodies) > 1:
            raise OperandError("`T.match_buffer` is supported only on a `T.handle` parameter, outside any loop")
        if self.params[handle.position] is not handle:
            raise OperandError("this parameter is already matched")
        self.params[handle.position] = buffer = self.buffer(name, call, is_param=True, leading=["param"])
        return buffer

    def matched_params(self) -> tuple[Buffer | Local, ...]:
        for arg, param in zip(self.definition.args.args, self.params, strict=True):
            if isinstance(param, Handle):
                raise self.script.error(arg, f"`{arg.arg}` has no `T.match_buffer`, and pointers are not supported")
        return tuple(param for param in self.params if not isinstance(param, Handle))

    def require_known_sizes(self, params: Sequence[Buffer | Local], body: Body) -> None:
        nodes = list(walk(*body))
        inner = {loops.parts(node)[0] for node in nodes if isinstance(node, loops.Let | loops.For)}
        declared = _sizes([param for param in params if isinstance(param, Buffer)])
        scratch = _sizes([node.buffer for node in nodes if isinstance(node, loops.Allocate)])
        given = {*params, *map(standing_alone, declared)} - inner
        for used, known in ((walk(*declared), given), ([*nodes, *walk(*scratch)], given | inner)):
            for local in used:
                if isinstance(local, Local) and local not in known:
                    raise self.script.error(
                        self.first_uses.get(local, self.definition),
                        f"the arguments do not give `{local.name}` a value",
                        "make it a scalar parameter, or a whole dimension of a buffer parameter",
                    )


def _sizes(buffers: Sequence[Buffer]) -> list[Scalar]:
    return [size for buffer in buffers for size in buffer.shape if isinstance(size, Scalar)]
