"""ttnn's golden functions in place of arithmetic that the emulator lacks, where the user has asked for that."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
import ttnn

from ttport.emulator import dispatch
from ttport.emulator.choices import Choices, ttnn_choices
from ttport.emulator.events import report_inexact
from ttport.emulator.guards import require_modelled
from ttport.emulator.nesting import find_nested, map_nested
from ttport.emulator.ops.transfer import from_torch
from ttport.emulator.table import OPS, op
from ttport.emulator.tensor import Tensor
from ttport.rules.errors import GoldenWarning
from ttport.targets.shadow.tensor import Real, RealTensor, emulated_tensor

_OUTPUTS = ("output_tensor", "optional_output_tensor", "optional_tensor", "out")


@dataclass
class _Setting:
    is_allowed: bool = False


setting = _Setting()


def stand_in(name: str, positional: Sequence[Real], named: Mapping[str, Real]) -> Callable[[Choices], object] | None:
    if not setting.is_allowed:
        return None
    function = getattr(functools.reduce(getattr, name.split("."), ttnn), "golden_function", None)
    if function is None:
        return None
    arguments, options = map_nested(emulated_tensor, (list(positional), dict(named)), RealTensor)
    entry = OPS["golden"]
    return functools.partial(dispatch.run, entry, entry.bind([name, function, *arguments], options))


@op("golden", by_user=True)
def _run(arguments: Sequence[Real], options: Mapping[str, Real]) -> list[Tensor]:
    name, function, *arguments = arguments
    choices, inputs = ttnn_choices(), find_nested((arguments, dict(options)), Tensor)
    require_modelled(choices and inputs, f"ttnn.{name}")
    assert choices is not None
    report_inexact(GoldenWarning(name, f"ttnn.{name}"))
    outputs = find_nested([options.get(key) for key in _OUTPUTS], Tensor)
    if name.endswith("_"):  # in place
        outputs = inputs[:1]
    settings = {key: value for key, value in options.items() if key not in _OUTPUTS}
    tensors, settings = map_nested(_as_torch, (arguments, settings), Tensor)
    found = find_nested(function(*tensors, **settings), torch.Tensor)
    results = []
    for values, spec in zip(found, choices.results, strict=False):
        array = values.detach().reshape(spec.shape)
        results.append(
            from_torch(array, spec.dtype, layout=spec.layout, device=inputs[0].device(), memory_config=spec.memory)
        )
    for output, result in zip(outputs, results, strict=False):
        output.take(result)
    return outputs or results


def _as_torch(x: Tensor) -> Real:
    return torch.from_numpy(x.values.astype("int64" if x.dtype.is_integer else "float32"))
