"""Translate a kernel from loop IR to an LLVM function. LLVM's own vectoriser widens the loops."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any

from ..ir import loops
from ..ir.dtypes import DTYPES, INDEX
from ..ir.limits import MAX_ELEMENTS
from ..ir.loops import Body, Buffer, Kernel, Load, Takeover
from ..ir.scalar import Const, Local, Scalar, product
from .abi import TensorWord
from .expressions import ExpressionWriter, bytes_of, memory_type, tensors_allocated
from .llvm import ModuleText, literal, value_type
from .operands import is_straight, opened_params, size_at, taken_as_compact
from .outlining import Captures, captured, mirrored_task
from .polls import with_polls
from .tasks import with_tasks
from .vectors import write_prefetch


def passed_type(value: Buffer | Scalar) -> str:
    return "i64" if isinstance(value, Buffer) else value_type(value.dtype)


def returned_type(kernel: Kernel) -> str:
    return f"{{{', '.join(map(passed_type, kernel.results))}}}"


def scheduled(kernel: Kernel) -> Kernel:
    return with_polls(with_tasks(kernel), kernel)


def write_kernel(
    module: ModuleText, symbol: str, kernel: Kernel, message_number: Callable[[str], int], check_bounds: bool = False
) -> None:
    """Of a scheduled kernel. `check_bounds` tests every access, by which the tests hold operators to their bounds."""
    _KernelWriter(module, symbol, kernel, message_number, check_bounds).write()


class _KernelWriter(ExpressionWriter):
    def __init__(
        self, module: ModuleText, symbol: str, kernel: Kernel, message_number: Callable[[str], int], check_bounds: bool
    ) -> None:
        super().__init__(module, symbol, kernel.body, message_number, check_bounds)
        self.kernel = kernel
        self.objects: dict[Buffer, str] = {}
        self.copies: list[tuple[str, str]] = []  # each operand that had to be compact, as that and as it came
        self.fetched: dict[Buffer, str] = {}  # each tensor from a table that had to be compact, as it came
        self.is_task = False
        self.may_wait = any(isinstance(statement, loops.Later) for statement in kernel.body)

    def write(self) -> None:
        opened = opened_params(self.kernel)
        params = [
            self._bind_opened(p) if p in opened else f"{passed_type(p)} {self._bind(p)}" for p in self.kernel.params
        ]
        self._open_operands()
        self._body(self.kernel.body)
        self._return()
        # Scalar code belongs in its caller. Loops stay apart, which keeps the frames of recursive functions small.
        inlining = "alwaysinline" if not self.objects or is_straight(self.kernel) else "noinline"
        signature = ", ".join(["ptr %context", "i32 %site", *params])
        self.out.finish(
            f"internal {returned_type(self.kernel)} @{self.symbol}({signature}) {inlining}", self.kernel.name
        )

    def _bind(self, param: Buffer | Local) -> str:
        name = self.out.name()
        if isinstance(param, Local):
            self.locals[param] = name
            return name
        self.objects[param], header = name, self.out.value(f"inttoptr i64 {name} to ptr")
        for axis, size in enumerate(param.shape):
            if isinstance(size, Local):
                self.locals[size] = size_at(self.out, header, axis)
        return name

    def _bind_opened(self, param: Any) -> str:
        names = [self.out.name() for _ in range(2 * len(param.shape))]
        self.data[param], sizes, pitches = names[0], names[1 : 1 + len(param.shape)], names[1 + len(param.shape) :]
        self.locals.update(
            {size: name for size, name in zip(param.shape, sizes, strict=True) if isinstance(size, Local)}
        )
        self.pitches[param] = (param.shape[0], *self._named(pitches))
        return ", ".join([f"ptr {names[0]}", *[f"i64 {name}" for name in names[1:]]])

    def _open_operands(self) -> None:
        """One that has grown along an inner axis has gaps. A loop steps over those, where a size of `?` allows any."""
        nodes = list(loops.walk(*self.kernel.body, *[x for x in self.kernel.results if isinstance(x, Scalar)]))
        flat = {buffer for node in nodes for buffer in taken_as_compact(node)}
        indexed = {
            node.tensor if isinstance(node, loops.Room) else node.buffer
            for node in nodes
            if isinstance(node, Load | loops.Store | loops.Room)
        }
        for param in [each for each in self.kernel.params if each in self.objects and each in flat | indexed]:
            tensor, open_axes = self.objects[param], [] if param in flat else _open_axes(param)
            if len(param.shape) > 1 and len(open_axes) < len(param.shape) - 1:
                allowed = sum(1 << axis for axis in open_axes)
                compact = self.out.value(f"call i64 @compact(ptr %context, i32 %site, i64 {tensor}, i64 {allowed})")
                self.copies.append((compact, tensor))
                tensor = compact
            self._open(param, tensor, open_axes)

    def _open(self, buffer: Buffer, tensor: str, open_axes: Sequence[int] = ()) -> None:
        out, pitches = self.out, list(buffer.shape)
        room = out.value(f"call i64 @room_of(i64 {tensor})") if open_axes else tensor
        header = out.value(f"inttoptr i64 {room} to ptr")
        self.objects[buffer] = tensor
        self.data[buffer] = out.value(f"load ptr, ptr {out.word_address(header, TensorWord.DATA)}")
        for axis in open_axes:
            (pitches[axis],) = self._named([size_at(self.out, header, axis)])
        self.pitches[buffer] = tuple(pitches)

    def _return(self) -> None:
        results, type = "poison", returned_type(self.kernel)
        handed_over: set[Buffer | Scalar] = set(self.kernel.params)
        for position, result in enumerate(self.kernel.results):
            value = self.objects[result] if isinstance(result, Buffer) else self._evaluate(result)
            if isinstance(result, Buffer) and result in handed_over:
                self.out.do(f"call void @retain(i64 {value})")
            handed_over.add(result)
            results = self.out.value(f"insertvalue {type} {results}, {passed_type(result)} {value}, {position}")
        for compact, tensor in self.copies:
            self._drop_compact(compact, tensor)
        self.out.do(f"ret {type} {results}")

    def _drop_compact(self, compact: str, tensor: str) -> None:
        self.out.do(f"call void @drop_compact(ptr %context, i64 {compact}, i64 {tensor})")

    def _fetch(self, buffer: Buffer, address: Scalar, is_read: bool) -> None:
        if not buffer.shape:
            self.data[buffer] = self._pointer(address)
            return
        tensor = self._evaluate(loops.Word(address))
        if is_read and len(buffer.shape) > 1:
            self.fetched[buffer] = tensor
            tensor = self.out.value(f"call i64 @compact(ptr %context, i32 %site, i64 {tensor}, i64 0)")
        self._open(buffer, tensor)

    # Statements

    def _body(self, body: Body) -> None:
        holds_loop = bool(loops.outer_loops(body))
        for position, statement in enumerate(body):
            self.holds_loop = holds_loop
            if isinstance(statement, loops.Finish):
                self._finish(statement, body[:position])
            self._statement(statement)
        self._end_buffers(body)

    def _finish(self, finish: loops.Finish, done: Body) -> None:
        with self.out.when(self._evaluate(finish.condition)):
            self._end_buffers(done)
            self._return()
            self.out.start(self.out.label())

    def _end_buffers(self, body: Body) -> None:
        for buffer in tensors_allocated(body):
            if buffer not in self.kernel.results and not self.is_task:
                self.out.do(f"call void @release(ptr %context, i64 {self.objects[buffer]})")
        for each in body:
            if isinstance(each, loops.Fetch) and each.buffer in self.fetched:
                self._drop_compact(self.objects[each.buffer], self.fetched[each.buffer])

    def _statement(self, statement: loops.Statement) -> None:
        match statement:
            case loops.Let(local, value):
                self.locals[local] = self._evaluate(value)
            case loops.Allocate(buffer, origin, shares=Takeover() as takeover) if buffer.shape:
                self._allocate_tensor(buffer, [self._dim(size) for size in buffer.shape], origin, takeover)
            case loops.Allocate(buffer, origin, is_zeroed):
                self._allocate(buffer, origin, is_zeroed)
            case loops.View(buffer, param):
                self.data[buffer] = self.data[param]
            case loops.Room(buffer, tensor):
                self.data[buffer] = self.data[tensor]
                pairs = zip(buffer.shape[1:], self._pitches(tensor)[1:], strict=True)
                self.locals.update({size: self._dim(pitch) for size, pitch in pairs if isinstance(size, Local)})
            case loops.Fetch(buffer, address, is_read):
                self._fetch(buffer, address, is_read)
            case loops.Deposit(buffer, address):
                self.out.do(f"call void @retain(i64 {self.objects[buffer]})")
                self.out.do(f"store i64 {self.objects[buffer]}, ptr {self._pointer(address)}")
            case loops.Store(buffer, index, value):
                self._store(buffer, index, value)
            case loops.Write(buffer, offset, value):
                self._write(buffer, offset, value)
            case loops.Prefetch(buffer, offset):
                address = f"getelementptr {memory_type(buffer)}, ptr {self.data[buffer]}, i64 {self._evaluate(offset)}"
                write_prefetch(self.out, self.out.value(address))
            case loops.For():
                self._for(statement)
            case loops.Tasks(number, count, body) if self.check_bounds:  # a worker cannot fail
                self._for(loops.For(number, Const(0, INDEX), count, body))
            case loops.Tasks():
                self._tasks(statement)
            case loops.Later():
                self._later(statement)
            case loops.While(condition, body):
                self._repeat(lambda: self._evaluate(condition), lambda: self._body(body))
            case loops.When(condition, body, ()):
                with self.out.when(self._evaluate(condition)):
                    self._body(body)
            case loops.When(condition, body, otherwise):
                self._either(self._evaluate(condition), body, otherwise)
            case loops.Poll():
                self._poll()
            case loops.Check(condition, message, values, origin):
                self._check(self._evaluate(condition), message, values, origin)

    def _poll(self) -> None:
        is_abandoned = self.out.value("call i1 @poll_host(ptr %context)")
        if self.is_task:
            with self.out.when(is_abandoned):
                self.out.do("ret void")
                self.out.start(self.out.label())

    def _either(self, condition: str, *bodies: Body) -> None:
        after = self.out.label()
        for label, body in zip(self.out.branch(condition), bodies, strict=True):
            self.out.start(label)
            self._body(body)
            self.out.do(f"br label %{after}")
        self.out.start(after)

    def _repeat(self, condition: Callable[[], str], body: Callable[[], None], hints: str = "") -> None:
        head = self.out.label()
        self.out.do(f"br label %{head}")
        self.out.start(head)
        with self.out.when(condition()):
            self.open_loops += 1
            body()
            self.open_loops -= 1
            self.out.do(f"br label %{head}{hints}")
            self.out.start(self.out.label())

    def _for(self, loop: loops.For) -> None:
        out, type = self.out, value_type(loop.counter.dtype)
        slot = out.stack_slot(type)
        out.do(f"store {type} {self._evaluate(loop.start)}, ptr {slot}")
        stop = self._evaluate(loop.stop)

        def continues() -> str:
            self.locals[loop.counter] = out.value(f"load {type}, ptr {slot}")
            return out.value(f"icmp slt {type} {self.locals[loop.counter]}, {stop}")

        def one_round() -> None:
            self._body(loop.body)
            following = out.value(f"add nsw {type} {self.locals[loop.counter]}, 1")
            out.do(f"store {type} {following}, ptr {slot}")

        self._repeat(continues, one_round, self._hint(loop))

    def _hint(self, loop: loops.For) -> str:
        """Once a short inner loop is unrolled, LLVM would widen the one around it with gathers and scatters."""
        if loop.is_rolled:
            return self.out.module.loop_hint("disable_nonforced" if loops.outer_loops(loop.body) else "unroll.disable")
        return self.out.module.loop_hint("interleave.count", "i32 1") if loop.may_be_short else ""

    def _outlined(self, body: Body, captures: Captures, bound: Collection[Scalar] = ()) -> _KernelWriter:
        """A writer of the function that `captures` leads to, which knows all that the body uses from here."""
        inner, (scalars, buffers) = copy(self), captured(body, self._pitches, bound)
        inner.out, inner.data = captures.function, {}
        inner.locals = {local: captures.passed(value_type(local.dtype), self.locals[local]) for local in scalars}
        for buffer in buffers:
            if buffer in self.variables:  # which no task writes, so a copy serves, and can stay in a register
                type = value_type(buffer.dtype)
                inner.data[buffer] = inner.out.stack_slot(type)
                inner.out.do(f"store {type} {captures.passed(type, self._load(buffer, []))}, ptr {inner.data[buffer]}")
            else:
                inner.data[buffer] = captures.passed("ptr", self.data[buffer])
        return inner

    def _tasks(self, tasks: loops.Tasks) -> None:
        out, symbol = self.out, f"{self.symbol}_task{len(self.out.module.definitions)}"
        task = self._outlined(tasks.body, captures := Captures(out), [tasks.number])
        task.is_task, task.locals[tasks.number] = True, "%task"
        if tasks.alternates:
            out.module.declare(f"@{symbol}_turn = internal global i64 0")
            turn = captures.passed("i64", out.value(f"atomicrmw xor ptr @{symbol}_turn, i64 1 monotonic"))
            task.locals[tasks.number] = mirrored_task(
                task.out, turn, captures.passed("i64", self._evaluate(tasks.count))
            )
        task._body(tasks.body)
        task.out.do("ret void")
        header = f"internal void @{symbol}(ptr %context, ptr %captures, i64 %task)"
        task.out.finish(header, self.kernel.name, is_streaming=tasks.is_streaming)
        block = captures.stored()
        out.do(f"call void @run_tasks(ptr %context, ptr @{symbol}, ptr {block}, i64 {self._evaluate(tasks.count)})")

    def _later(self, later: loops.Later) -> None:
        out, symbol, tensors = self.out, f"{self.symbol}_later", [self.objects[x] for x in later.writes + later.reads]
        if later.batch:
            kernels = [*[f"ptr @kernel{number}" for number in later.batch], "ptr null"][:2]
            args = ", ".join([*kernels, *[f"i64 {tensor}" for tensor in [*tensors, "0"][:4]]])
            return out.do(f"call void @join_batch(ptr %context, i32 %site, {args})")
        inner = self._outlined(later.body, captures := Captures(out))
        inner._body(later.body)
        inner.out.do("ret void")
        inner.out.finish(f"internal void @{symbol}(ptr %context, i32 %site, ptr %captures) noinline", self.kernel.name)
        self._store_words(touched := out.stack_slot(f"[{len(tensors)} x i64]"), 0, tensors)
        args = (
            f"ptr {captures.stored()}, i64 {len(captures)}, ptr {touched}, i64 {len(later.writes)}, i64 {len(tensors)}"
        )
        out.do(f"call void @run_or_wait(ptr %context, i32 %site, ptr @{symbol}, {args})")

    # Allocation

    def _allocate(self, buffer: Buffer, origin: int, is_zeroed: bool) -> None:
        out = self.out
        if not buffer.shape and buffer not in self.kernel.results:
            self.variables.add(buffer)
            self.data[buffer] = out.stack_slot(value_type(buffer.dtype))
            if is_zeroed:
                self._store(buffer, (), Const(0, buffer.dtype))
            return
        dims = [self._dim(size) for size in buffer.shape]
        if self.is_task:
            self.data[buffer] = out.stack_slot(f"[{product(buffer.shape)} x {memory_type(buffer)}], align 64")
        else:
            self._allocate_tensor(buffer, dims, origin)
        if is_zeroed:
            length = self._dim(bytes_of(buffer))
            out.module.declare("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
            out.do(f"call void @llvm.memset.p0.i64(ptr {self.data[buffer]}, i8 0, i64 {length}, i1 false)")

    def _allocate_tensor(self, buffer: Buffer, dims: list[str], origin: int, takeover: Takeover | None = None) -> None:
        out = self.out
        if not all(isinstance(size, int) and size >= 0 for size in buffer.shape):
            self._check_size(dims, origin)
        function, *args = self._allocation(buffer, dims, takeover)
        tensor = out.value(f"call i64 @{function}(ptr %context, i32 {self._site(origin)}, {', '.join(args)})")
        if not takeover or takeover.kind in ("view", "reuse"):
            self._store_words(out.value(f"inttoptr i64 {tensor} to ptr"), TensorWord.DIMS, dims)
        self._open(buffer, tensor, [takeover.axis] if takeover and takeover.axis else [])

    def _allocation(self, buffer: Buffer, dims: list[str], takeover: Takeover | None) -> list[str]:
        """A function of the machine's, and its arguments after the site."""
        described = f"i64 {len(dims)}", f"i64 {DTYPES.index(buffer.dtype)}"
        if takeover is None:
            return ["new_tensor", f"i64 {self._dim(product(self._named(dims)))}", *described]
        source, spent = takeover.source and self.objects[takeover.source], self.locals.get(takeover.spent)  # type: ignore[arg-type]
        later = "_later" * self.may_wait
        match takeover.kind:
            case "view":
                return ["new_view", f"i64 {source}", described[0]]
            case "update":
                return [f"updated_tensor{later}", f"i64 {spent}", f"i64 {source}"]
            case "append":
                return [
                    f"extended_tensor{later}",
                    f"i64 {source}",
                    f"i64 {takeover.axis}",
                    f"i64 {dims[takeover.axis]}",
                ]
        self._store_words(sizes := self.out.stack_slot(f"[{len(dims)} x i64]"), 0, dims)
        return ["reused_tensor", f"i64 {spent}", f"ptr {sizes}", *described]

    def _store_words(self, pointer: str, first: int, words: list[str]) -> None:
        for position, word in enumerate(words, first):
            self.out.do(f"store i64 {word}, ptr {self.out.word_address(pointer, position)}")

    def _check_size(self, dims: list[str], origin: int) -> None:
        """Multiply as floats, which cannot wrap. A negative size reads as a huge one."""
        out, bound = self.out, "1.0"
        for size in dims:
            nonzero = out.call("i64", "llvm.umax.i64", [("i64", size), ("i64", "1")])
            bound = out.value(f"fmul double {bound}, {out.value(f'uitofp i64 {nonzero} to double')}")
        fits = out.value(f"fcmp ole double {bound}, {literal(MAX_ELEMENTS, 'float64')}")
        shape = self._named(dims)
        self._check(fits, f"a tensor of shape ({', '.join(['{}'] * len(dims))}) is too large", shape, origin)


def _open_axes(buffer: Buffer) -> list[int]:
    """Those along which there may be gaps."""
    return [axis for axis, size in enumerate(buffer.shape) if axis and not isinstance(size, int)]
