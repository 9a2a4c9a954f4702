"""Users' own versions of ops that the emulator lacks."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.registry import map_tensors, op, require, tensors_in
from ttport.emulator.tensor import Tensor
from ttport.rules.errors import UnverifiedWarning


def register_op(name: str, function: Callable[..., Any]) -> None:
    """Make ``ttnn.NAME`` call ``function``. The name may start with ``experimental.`` or ``transformer.``.

    It gets NumPy arrays in place of tensors. Each array that it returns becomes a tensor with the first input's layout,
    in that input's format or, for integers, in uint32. Every call issues an ``UnverifiedWarning``.
    """

    def run(*arguments: Any, memory_config: Any = None, **options: Any) -> Any:
        require(inputs := tensors_in((arguments, options)), "needs a tensor")
        warnings.warn(UnverifiedWarning(name, f"ttnn.{name}"), stacklevel=2)

        def as_tensor(values: np.ndarray) -> Tensor:
            first = inputs[0]
            dtype = first.dtype if values.dtype.kind == "f" or first.dtype.is_integer else type(first.dtype).UINT32
            return from_torch(values, dtype, layout=first.layout, device=first.device(), memory_config=memory_config)

        arrays, settings = map_tensors(Tensor.to_numpy, (arguments, options))
        return map_tensors(as_tensor, function(*arrays, **settings), np.ndarray)

    space, _, last = name.rpartition(".")
    owner = sys.modules["ttport.emulator"]
    setattr(getattr(owner, space) if space else owner, last, op(run, last))
