"""Turn a user's kernel, with the way that a call passes its buffers, into a whole kernel."""

from __future__ import annotations

from enum import Enum, auto

from ..base.classes import dataclass
from ..ir.dtypes import INDEX
from ..ir.limits import deep_recursion
from ..ir.loops import Allocate, Buffer, Kernel, Load, Statement, Store, View
from ..ir.scalar import Local
from ..ir.types import TensorType
from ..ir.user_kernel import UserKernel
from .prim_funcs.hoisting import with_checks_hoisted
from .prim_funcs.safety import made_safe
from .prim_funcs.signature import allocation_checks, given_shapes, signature_checks


class Passing(Enum):
    READ = auto()
    OVERWRITTEN = auto()
    READ_IN_PLACE = auto()  # of rank 0, and perhaps the same tensor as one that is overwritten
    NEW = auto()  # the caller gives the sizes, and the kernel allocates the tensor and returns it


@dataclass(frozen=True, slots=True)
class UserRecipe:
    """Tensors that are read or overwritten may overlap. The sites of a call are the call, then the kernel's places."""

    kernel: UserKernel
    passing: tuple[Passing, ...]  # for each parameter

    @property
    def name(self) -> str:
        return "prim_func"

    @property
    def inputs(self) -> tuple[TensorType, ...]:
        return tuple(type for type, _ in self.operands)

    @property
    def operands(self) -> list[tuple[TensorType, bool]]:
        """Each with whether it is used in place. Only then does one of rank 0 come as a tensor object."""
        operands: list[tuple[TensorType, bool]] = []
        for param, passing in zip(self.kernel.params, self.passing, strict=True):
            if isinstance(param, Buffer) and passing is Passing.NEW:
                operands += [(TensorType((), INDEX), False)] * len(param.shape)
            else:
                operands.append((_type_of(param), passing is not Passing.READ))
        return operands

    @property
    def results(self) -> tuple[TensorType, ...]:
        return tuple(map(_type_of, self.new_buffers))

    @property
    def new_buffers(self) -> list[Buffer]:
        passed = zip(self.kernel.params, self.passing, strict=True)
        return [param for param, passing in passed if isinstance(param, Buffer) and passing is Passing.NEW]


def argument_passing(kernel: UserKernel, count: int) -> list[Passing]:
    """For the first `count` parameters, which are the arguments of a call."""
    written = [kernel.params[at] for at in kernel.written if at < count]
    scalars = {each.dtype for each in written if isinstance(each, Buffer) and not each.shape}

    def of_read(param: Buffer | Local) -> Passing:
        may_change = isinstance(param, Buffer) and not param.shape and param.dtype in scalars
        return Passing.READ_IN_PLACE if may_change else Passing.READ

    return [Passing.OVERWRITTEN if at in kernel.written else of_read(kernel.params[at]) for at in range(count)]


def _type_of(param: Buffer | Local) -> TensorType:
    shape = param.shape if isinstance(param, Buffer) else ()
    return TensorType(tuple(size if isinstance(size, int) else None for size in shape), param.dtype)


def lower_user_kernel(recipe: UserRecipe) -> Kernel:
    kernel, given = recipe.kernel, given_shapes(recipe.kernel)
    params: list[Buffer | Local] = []
    openings: list[Statement] = []
    for param, passing in zip(kernel.params, recipe.passing, strict=True):
        if isinstance(param, Local):
            params.append(param)
        elif passing is Passing.NEW:
            params += given[param]
            openings.append(Allocate(param, 0, is_zeroed=True))
        elif param.shape or passing is not Passing.READ:
            params.append(tensor := Buffer(given[param], param.dtype))
            openings.append(View(param, tensor))
        else:
            params.append(value := Local(param.dtype))
            openings += [Allocate(param, 0), Store(param, (), value)]
    size_checks = [check for buffer in recipe.new_buffers for check in allocation_checks(given[buffer], 0)]
    sizes = [size for shape in given.values() for size in shape]
    with deep_recursion():
        body = with_checks_hoisted(made_safe((*signature_checks(kernel, given), *openings, *kernel.body), sizes))
    results = tuple(buffer if buffer.shape else Load(buffer, (), buffer.dtype) for buffer in recipe.new_buffers)
    return Kernel(recipe.name, tuple(params), (*size_checks, *body), results)
