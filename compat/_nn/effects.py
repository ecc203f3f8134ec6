"""State that a model keeps between calls. Each method takes it after its own arguments, and gives it back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.types import ANY
from .._core.namespaces import offered
from .._core.objects import refused
from .._relax.expressions import Var
from .tensors import CORE, NN, R, Tensor, current_builder, emitted, get_default_dtype, sizes_of, tensor_type, wrong_type

MODULES = f"{NN} {NN}.modules"
_KV_CACHE = "vm.builtin.attention_kv_cache"


@offered(f"{CORE} {NN}.modules")
class Effect:
    def emit_init(self, name_hint: str, builder: Any) -> list[Any]:
        """Emit the first state."""
        raise NotImplementedError

    def create(self, name_hint: str) -> list[Any]:
        """New variables for the parameters that take the state."""
        raise NotImplementedError

    def set_state(self, state_vars: list[Any]) -> None:
        raise NotImplementedError

    def finalize(self) -> list[Any]:
        """Give up the state, at the end of a function."""
        raise NotImplementedError

    def to(self, dtype: Any = None) -> None:
        pass


class _ObjectEffect(Effect):
    """Its state is one `R.Any`."""

    _state: Var | None = None

    def create(self, name_hint: str) -> list[Any]:
        return [Var(name_hint, ANY)]

    def set_state(self, state_vars: list[Any]) -> None:
        (self._state,) = state_vars

    def finalize(self) -> list[Any]:
        state, self._state = self._state, None
        return [state]

    @property
    def _current(self) -> Var:
        if self._state is None:
            advice = 'hold it in an attribute or a ModuleList, and use no `effect_mode` of "none"'
            raise refused(f"this {type(self).__name__} is not passed to this method", advice)
        return self._state

    @_current.setter
    def _current(self, state: Var) -> None:
        self._state = state


@offered(MODULES)
class IOEffect(_ObjectEffect):
    """It orders the calls of `debug_func`."""

    effect = _ObjectEffect._current

    def emit_init(self, name_hint: str, builder: Any) -> list[Any]:
        return [builder.emit(R.null_value(), "_io")]

    def create(self, name_hint: str) -> list[Any]:
        return super().create(f"{name_hint}_io")


@offered(MODULES)
class KVCache(_ObjectEffect):
    cache = _ObjectEffect._current

    def __init__(self, init_seq_len: int, unit_shape: Sequence[int], dtype: Any = None) -> None:
        self.init_seq_len, self.unit_shape = init_seq_len, [int(size) for size in unit_shape]
        self.dtype = str(dtype or get_default_dtype())

    def to(self, dtype: Any = None) -> None:
        self.dtype = str(dtype or self.dtype)

    def emit_init(self, name_hint: str, builder: Any) -> list[Any]:
        room = R.shape([self.init_seq_len, *self.unit_shape])
        made = R.call_pure_packed(f"{_KV_CACHE}_create", R.zeros(room, self.dtype), room, 0, ty_args=ANY)
        return [builder.emit(made, name_hint.replace(".", "_"))]

    def append(self, new_element: Tensor) -> None:
        if new_element.dtype != self.dtype:
            raise wrong_type(f"the cache holds {self.dtype}, not {new_element.dtype}")
        call = R.call_inplace_packed(f"{_KV_CACHE}_append", self.cache, new_element, inplace_indices=[0], ty_args=ANY)
        self.cache = current_builder().emit(call, "cache")

    def view(self, seq_len: Any) -> Tensor:
        """All the rows, of which there must be `seq_len`."""
        type = tensor_type(sizes_of([seq_len, *self.unit_shape]), self.dtype)
        return emitted(R.call_pure_packed(f"{_KV_CACHE}_view", self.cache, R.shape(type.shape), ty_args=type), "cached")
