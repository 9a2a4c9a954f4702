"""Users' own versions of ops that the emulator lacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ttport.emulator.chip.formats import DataType
from ttport.emulator.events import report_inexact
from ttport.emulator.guards import require
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import op
from ttport.emulator.tensor import Tensor
from ttport.rules.errors import UnverifiedWarning


def register_op(name: str, function: Callable[..., object]) -> None:
    """Make ``ttnn.NAME`` call ``function``. The name may start with ``experimental.`` or ``transformer.``.

    It gets NumPy arrays in place of tensors. Each array that it returns becomes a tensor with the first input's layout,
    in that input's format or, for integers, in uint32. Every call issues an ``UnverifiedWarning``.
    """

    @op(name, by_user=True)
    def run(arguments: Sequence[object], options: Mapping[str, Any]) -> object:
        options = dict(options)
        memory_config = options.pop("memory_config", None)
        inputs = find_nested((arguments, options), Tensor)
        require(inputs, "needs a tensor")
        report_inexact(UnverifiedWarning(name, f"ttnn.{name}"))

        def as_tensor(values: np.ndarray) -> Tensor:
            first = inputs[0]
            dtype = first.dtype if values.dtype.kind == "f" or first.dtype.is_integer else DataType.UINT32
            return from_torch(values, dtype, layout=first.layout, device=first.device(), memory_config=memory_config)

        arrays, settings = map_nested(Tensor.to_numpy, (arguments, options), Tensor)
        return map_nested(as_tensor, function(*arrays, **settings), np.ndarray)
