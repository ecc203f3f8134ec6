"""Targets and devices. Any CPU target means the CPU that batonvm compiles for, and the others are refused."""

from __future__ import annotations

import importlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar, Self

from .namespaces import offer, offered
from .objects import Entered, refused

_CPU_KINDS = ("llvm", "cpu", "c", "stackvm")
_OTHER_DEVICES = ("cuda", "gpu", "rocm", "opencl", "cl", "metal", "vulkan", "webgpu", "hexagon", "ext_dev")


def is_cpu(kind: Any) -> bool:
    return re.split(r"[\s:]", str(kind).strip())[0] in _CPU_KINDS


def _require_cpu(kind: str, what: str) -> None:
    if not is_cpu(kind):
        raise refused(f"the {what} `{kind}` is not supported: batonvm runs on the CPU", 'use "llvm" and tvm.cpu()')


@offered("runtime runtime.ndarray nd ndarray")
@dataclass(frozen=True)
class Device:
    """One that is no CPU can be named, as scripts do to ask whether it exists, but holds nothing."""

    kind: str
    device_id: int = 0
    kDLCPU: ClassVar[int] = 1

    @property
    def exist(self) -> bool:
        return self.kind == "cpu"

    @property
    def device_type(self) -> int:
        return checked_device(self).kDLCPU

    @property
    def index(self) -> int:
        return self.device_id

    def dlpack_device_type(self) -> int:
        return self.device_type

    def sync(self) -> None:
        checked_device(self)

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


@offered("tvm runtime runtime.ndarray nd ndarray", "device", "context")
def device(dev_type: Any, dev_id: int = 0) -> Device:
    if isinstance(dev_type, Device):
        return dev_type
    kind = "cpu" if dev_type == Device.kDLCPU else str(dev_type.kind if isinstance(dev_type, Target) else dev_type)
    return Device("cpu" if is_cpu(kind) else kind.partition(" ")[0], dev_id)


@offered("tvm runtime")
def device_from_target(target: Any, index: int | None = None) -> Device:
    return device(target["kind"] if isinstance(target, Mapping) else target, index or 0)


def checked_device(given: Any) -> Device:
    """`given` may be None, or a list of devices."""
    devices = [device(each) for each in (given if isinstance(given, list | tuple) else [given or "cpu"])]
    for each in devices:
        _require_cpu(each.kind, "device")
    return devices[0]


def _offer_device(kind: str) -> None:
    offer("tvm runtime runtime.ndarray nd ndarray", **{kind: lambda dev_id=0: Device(kind, dev_id)})


for _kind in ("cpu", *_OTHER_DEVICES):
    _offer_device(_kind)


class _Kind(SimpleNamespace):
    def __str__(self) -> str:
        return self.name


@offered("target target.target", "Target", "create")
class Target:
    _entered: ClassVar[Entered[Target]] = Entered()

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        if isinstance(target, Mapping):
            options = {key: value for key, value in target.items() if key not in ("kind", "host")}
            name, host = target.get("kind", ""), host or target.get("host")
        else:
            name, *words = shlex.split(str(target)) or [""]
            options = {key.lstrip("-"): value or True for key, _, value in (word.partition("=") for word in words)}
        _require_cpu(name, "target")
        self.kind, self.attrs, self.keys = _Kind(name=name), options, ["cpu"]
        self.host = Target(host) if host else getattr(target, "host", None)
        self.mcpu, self.mattr = options.get("mcpu", ""), str(options.get("mattr", "")).split(",") * ("mattr" in options)

    def __str__(self) -> str:
        return " ".join([self.kind.name, *[f"-{key}={value}" for key, value in self.attrs.items()]])

    __repr__ = _unwrapped = __str__  # as an attribute it is its text

    def __enter__(self) -> Self:
        self._entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.stack.pop()

    @classmethod
    def current(cls, allow_none: bool = True) -> Target | None:
        if not cls._entered.stack and not allow_none:
            raise refused("no target is entered")
        return cls._entered.innermost

    @classmethod
    def from_device(cls, dev: Any) -> Target:
        checked_device(dev)
        return cls()

    def with_host(self, host: Any = None) -> Target:
        return Target(self, host)

    def get_target_device_type(self) -> int:
        return Device.kDLCPU


def check_targets(*targets: Any) -> None:
    """Each may be None, or several in a list or by device."""
    for target in filter(None, targets):
        if isinstance(target, Mapping) and "kind" not in target:
            target = list(target.values())
        for each in target if isinstance(target, list | tuple) else [target]:
            Target(each)


def _llvm_version() -> tuple[int, ...]:
    return importlib.import_module("llvmlite.binding").llvm_version_info  # loading LLVM is slow


def _offer_refusal(kind: str) -> None:
    offer("target", **{kind: lambda *args, **named: Target(kind)})


for _kind in ("cuda", "rocm", "mali", "intel_graphics", "hexagon", "adreno"):
    _offer_refusal(_kind)
offer("runtime", enabled=is_cpu)
offer("contrib.cudnn contrib.cublas contrib.miopen contrib.rocblas", exists=lambda: False)
offer("target.codegen", llvm_version_major=lambda allow_none=False: _llvm_version()[0])


@offered("target target.virtual_device")
class VirtualDevice:
    def __init__(self, device: Any = None, target: Any = None, memory_scope: str = "") -> None:
        check_targets(target)
        self.device_type_int = checked_device(device).device_type
        self.target, self.memory_scope = target, memory_scope
