"""Passes as objects, `Sequential` and `PassContext`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from ...passes import pipeline
from .modules import IRModule, as_module
from .namespaces import offer, offered
from .objects import Entered, blamed, refused

TRANSFORM = "transform ir.transform relay.transform relax.transform"
UNCHANGING: dict[str, list[str]] = {}  # the passes that return their input, by the module that offers them


@offered(TRANSFORM)
@dataclass(frozen=True)
class PassInfo:
    opt_level: int
    name: str
    required: Any = ()


@offered(TRANSFORM)
@offered("relay relay.transform", "build_config")
class PassContext:
    """It chooses among the passes of a `Sequential`. batonvm's own compiler does not depend on it."""

    _entered: ClassVar[Entered[PassContext]] = Entered()
    trace_stack, make_traceable, num_evals = (), None, 0  # of TVM's tuning, which scripts pass on to a new context

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Any = None,
        **others: Any,
    ) -> None:
        self.opt_level, self.config, self.instruments = opt_level, dict(config or {}), list(instruments or ())
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())

    def __enter__(self) -> Self:
        self._start_instruments()
        self._entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.stack.pop()
        self._stop_instruments()

    def _start_instruments(self) -> None:
        """As in TVM, one that fails takes all of them out of the context."""
        instruments, self.instruments = self.instruments, []
        try:
            for instrument in instruments:
                getattr(instrument, "enter_pass_ctx", lambda: None)()
                self.instruments.append(instrument)
        except BaseException:
            try:
                self._stop_instruments()
            finally:
                self.instruments = []
            raise

    def _stop_instruments(self) -> None:
        try:
            self.notify("exit_pass_ctx")
        except BaseException:
            self.instruments = []
            raise

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        self._stop_instruments()
        self.instruments = list(instruments or ())
        self._start_instruments()

    @classmethod
    def current(cls) -> PassContext:
        if not cls._entered.stack:
            cls._entered.stack.append(cls())
        return cls._entered.stack[-1]

    def get_tuning_api_database(self) -> None:
        return None

    def notify(self, event: str, *args: Any) -> list[Any]:
        return [getattr(instrument, event)(*args) for instrument in self.instruments if hasattr(instrument, event)]

    def enables(self, info: PassInfo) -> bool:
        return info.name not in self.disabled_pass and (
            info.name in self.required_pass or info.opt_level <= self.opt_level
        )


@offered(TRANSFORM, "Pass", "ModulePass", "FunctionPass")
class Pass:
    _keeps_identity = False  # whether a module that it returns untouched is the caller's own

    def __init__(self, transform: Callable[[IRModule, PassContext], Any], info: PassInfo) -> None:
        self._transform, self.info = transform, info

    def __call__(self, mod: Any) -> IRModule:
        module, context = (given := as_module(mod)).clone(), PassContext.current()
        if self.info.name not in context.required_pass and False in context.notify("should_run", module, self.info):
            return module
        context.notify("run_before_pass", module, self.info)
        if not isinstance(result := self._transform(module, context), IRModule):
            raise refused(f"the pass {self.info.name} must return a module, not a {type(result).__name__}")
        context.notify("run_after_pass", result, self.info)
        return given if result is module and self._keeps_identity and result._written is given._written else result

    def __repr__(self) -> str:
        return f"Run {type(self).__name__}: {self.info.name} at the optimization level {self.info.opt_level}"


@offered(TRANSFORM)
class Sequential(Pass):
    def __init__(
        self,
        passes: Iterable[Any] = (),
        opt_level: int = 0,
        name: str = "sequential",
        required: Any = None,
        traceable: bool = False,
    ) -> None:
        super().__init__(self._run_all, PassInfo(opt_level, name, required or ()))
        self.passes = list(passes or ())

    def _run_all(self, module: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            module = step(module) if context.enables(step.info) else module
        return module


def pass_maker(method: str, as_module_transform: Callable[[Any], Any]) -> Callable[..., Any]:
    """A decorator such as `module_pass`, for a function or for a class that has this method."""

    def decorator(
        pass_func: Any = None,
        opt_level: int | None = None,
        name: str | None = None,
        required: Any = None,
        traceable: bool = False,
    ) -> Any:
        if opt_level is None:
            raise ValueError("a pass needs an opt_level")
        if pass_func is None:
            return lambda function: decorator(function, opt_level, name, required)
        info = PassInfo(opt_level, name or pass_func.__name__, required or ())
        if not inspect.isclass(pass_func):
            return Pass(as_module_transform(pass_func), info)

        class UserPass(Pass):
            _keeps_identity = True

            def __init__(self, *args: Any, **named: Any) -> None:
                self._inst = pass_func(*args, **named)
                super().__init__(as_module_transform(getattr(self._inst, method)), info)

            def __getattr__(self, name: str) -> Any:
                return getattr(vars(self).get("_inst"), name)

        UserPass.__name__, UserPass.__doc__ = pass_func.__name__, pass_func.__doc__
        return UserPass

    return decorator


offer(TRANSFORM, module_pass=pass_maker("transform_module", lambda transform: transform))


def core_pass(name: str, *steps: pipeline.Pass, opt_level: int = 0) -> Pass:
    """Our own passes, on the checked module."""

    for step in steps:
        vars(step).setdefault("__name__", name)  # a `partial` has none

    def transform(module: IRModule, _: PassContext) -> IRModule:
        with blamed():
            return IRModule._of(pipeline.run_passes(module._ir, steps, pipeline.verification_is_on()))

    return Pass(transform, PassInfo(opt_level, name))


def offer_pass(places: str, name: str, *steps: pipeline.Pass, opt_level: int = 0) -> None:
    """For a pass whose options, if TVM's has any, change nothing here."""
    offer(places, **{name: lambda *args, **options: core_pass(name, *steps, opt_level=opt_level)})


def offer_unchanging(place: str, names: str) -> None:
    """These only prepare TVM's own build."""
    for name in names.split():
        offer_pass(place, name)
        UNCHANGING.setdefault(place, []).append(name)


@offered("transform ir.transform")
def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    def transform(module: IRModule, _: PassContext) -> IRModule:
        print(f"PrintIR({header}):\n{module}")
        return module

    return Pass(transform, PassInfo(0, "PrintIR"))
