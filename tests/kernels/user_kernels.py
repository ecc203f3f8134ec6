"""Read one kernel, and run it without a Relax function around it."""

import ctypes
from textwrap import dedent

import numpy as np
from batonvm.base.errors import Source
from batonvm.frontend.relax.kernel_reader import read_kernel
from batonvm.frontend.relax.script import Script
from batonvm.ir import loops
from batonvm.ir.loop_builder import building, grid
from batonvm.ir.module import Module
from batonvm.ir.scalar import as_scalar, const
from batonvm.kernels.abi import TensorWord
from batonvm.kernels.codegen import scheduled, write_kernel
from batonvm.kernels.llvm import FunctionText
from batonvm.kernels.prim_funcs.interpreter import KernelError, run_kernel
from batonvm.kernels.user import Passing, UserRecipe, lower_user_kernel
from batonvm.vm.boundary.context import borrowed_context
from batonvm.vm.bytecode.layouts import Layouts
from batonvm.vm.bytecode.program import Program
from batonvm.vm.llvm.machine_code import MachineCode
from batonvm.vm.llvm.native_module import NativeModule, load_words, store_word
from batonvm.vm.runtime.fields import Field, Status
from batonvm.vm.runtime.words import words_at, write_words


def read(text):
    script = Script(Source("kernel.py", dedent(text).lstrip("\n")))
    return read_kernel(script.tree.body[0], script)


def lowered(kernel):
    """A parameter whose name starts with `Out` is new, and any other that is stored to is overwritten."""
    passing = [
        Passing.NEW if name.startswith("Out") else Passing.OVERWRITTEN if n in kernel.written else Passing.READ
        for n, name in enumerate(kernel.param_names)
    ]
    return lower_user_kernel(UserRecipe(kernel, tuple(passing)))


def interpreted(kernel, args):
    """The fault's message and line, or None. `args` are updated."""
    try:
        run_kernel(kernel, args)
    except KernelError as error:
        return error.message, error.origin and kernel.places[error.origin - 1].line
    return None


def _with_rubbish(statement):
    """Fill the memory that is not zeroed, so that a wrong proof shows."""
    if not isinstance(statement, loops.Allocate) or statement.is_zeroed or not statement.buffer.shape:
        return [statement]
    buffer = statement.buffer
    with building() as builder, grid(buffer.shape) as at:
        builder.bodies[-1].append(loops.Store(buffer, tuple(map(as_scalar, at)), const(77, buffer.dtype)))
    return [statement, *builder.bodies[0]]


class Compiled:
    """Called like `interpreted`. The code tests each access once more, and fails in other words if one is wrong."""

    def __init__(self, kernel):
        self.kernel, plain = kernel, lowered(kernel)
        body = tuple(each for statement in plain.body for each in _with_rubbish(statement))
        program = Program(Layouts(Module()), sites=[None, *kernel.places])
        native = NativeModule(program)
        native.kernels.append(loops.Kernel(plain.name, plain.params, body, plain.results))
        write_kernel(native.text, "kernel0", scheduled(native.kernels[0]), native.message_number, check_bounds=True)
        out = FunctionText(native.text)
        reps = ["int64" if isinstance(param, loops.Buffer) else param.dtype for param in plain.params]
        for position, result in enumerate(native.call_kernel(out, 0, "0", load_words(out, "%frame", reps))):
            store_word(out, "%frame", position, result, "int64")
        out.do("ret void")
        out.finish("void @entry(ptr %context, ptr %frame)", "test")
        self.native = MachineCode(program, native.units()[0].text, lambda: native, ["entry"], {})
        self.entry = self.native.symbols["entry"]

    def __call__(self, args):
        words, headers, outputs = [], [], []
        for name, arg in zip(self.kernel.param_names, args, strict=True):
            if name.startswith("Out"):
                words += arg.shape
                outputs.append(arg)
            elif arg.ndim:
                headers.append(header := np.array([0] * TensorWord.DIMS + [*arg.shape], "uint64"))
                header[[TensorWord.DATA, TensorWord.RANK]] = arg.ctypes.data, arg.ndim
                words.append(headers[-1].ctypes.data)
            else:
                words.append(int.from_bytes(arg.tobytes(), "little"))
        with borrowed_context() as context:
            write_words(context.frame, np.array(words, "uint64").view("int64").tolist())
            if (status := context.run(self.entry, 0)) != Status.FINISHED:
                error = self.native.error(context.words, status, -1)
                return error.message, context.words[Field.SITE] and error.line
            for output, tensor in zip(outputs, words_at(context.frame, len(outputs)), strict=True):
                data = ctypes.c_uint64.from_address(tensor + 8 * TensorWord.DATA).value
                ctypes.memmove(output.ctypes.data, data, output.nbytes)
        return None
