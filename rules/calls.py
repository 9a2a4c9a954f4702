"""The event that reports a call of an op, on any target."""

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ttport.rules.errors import InexactWarning
from ttport.rules.platforms import Platform


class TensorLike(Protocol):
    """What real ttnn's tensors and the emulator's have in common. Their enums agree by name only."""

    @property
    def shape(self) -> Sequence[int]: ...
    @property
    def padded_shape(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> enum.Enum: ...
    @property
    def layout(self) -> enum.Enum: ...
    def memory_config(self) -> Any: ...
    def is_sharded(self) -> bool: ...


@dataclass(frozen=True)
class Call:
    op: str  # its first name in the table of ops, such as "multiply" or "transformer.scaled_dot_product_attention"
    arguments: Mapping[str, Any]  # every one by name, in the signature's order, with the defaults filled in
    result: Any
    platform: Platform | None  # None where the call touches no device
    inexact: tuple[InexactWarning, ...] = ()  # why the emulator's result may lack the device's bits
    read_padded: Callable[[Any], np.ndarray] | None = None  # a tensor's values with its padding, where they are at hand
    choices: object = None  # on shadow, what ttnn chose for it

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def answered(self, result: Any, inexact: tuple[InexactWarning, ...] = ()) -> "Call":
        return Call(self.op, self.arguments, result, self.platform, inexact, self.read_padded, self.choices)

    @property
    def input(self) -> Any:
        """The first argument."""
        return next(iter(self.arguments.values()))

    @property
    def first_result(self) -> Any:
        return self.result[0] if isinstance(self.result, tuple | list) else self.result
