"""One call of the emulator as a script for real ttnn, which needs nothing of ttport."""

import dataclasses
import enum
import math
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ttport.common.files import atomic_write, write_text
from ttport.emulator.configs import SliceType, UnaryWithParam
from ttport.emulator.device import Device
from ttport.emulator.memory import CoreCoord, CoreRange, CoreRangeSet, MemoryConfig, ShardSpec
from ttport.emulator.table import OPS
from ttport.emulator.tensor import Tensor
from ttport.rules.calls import Call
from ttport.verify.replay.recording import prediction_of

_SCRIPT = '''"""ttnn.{op} gave other bits than ttport's emulator expects of {platform}. Exits with 1 if so."""

from pathlib import Path

import numpy as np
import torch
import ttnn

arrays = np.load(Path(__file__).with_suffix(".npz"))
device = ttnn.open_device(device_id={device_id}, l1_small_size=32768)


def tensor(name, dtype, layout, memory_config=None):
    on_host = ttnn.from_torch(torch.tensor(arrays[name]), dtype, layout=layout)
    return on_host if memory_config is None else ttnn.to_device(on_host, device, memory_config=memory_config)


result = ttnn.{op}(
{arguments}
)
results = result if isinstance(result, tuple | list) else [result]
values = np.concatenate([ttnn.to_torch(results[place]).double().numpy().ravel() for place in {places}])
ttnn.close_device(device)
same = np.isclose(values, arrays["expected"], rtol=0, atol=0, equal_nan=True)
print(f"{{same.mean():.4%}} of {{same.size}} values are as expected")
raise SystemExit(0 if same.all() else 1)
'''
_TAKE_NO_KEYWORDS = (CoreCoord, CoreRange, CoreRangeSet, MemoryConfig, ShardSpec)


def write(call: Call, path: Path, device_id: int = 0) -> None:
    """Write the script to ``path``, and its inputs and expected values beside it as .npz."""
    source = _Source()
    defaults = OPS[call.op].defaults
    lines = []
    for name, value in call.arguments.items():
        if value is not None and value is not defaults[name]:
            lines.append(f"    {name}={source.of(value)},")
    predicted = prediction_of(call).results
    expected = np.concatenate([values.ravel() for values in predicted.values()])
    with atomic_write(_arrays_path(path)) as file:
        np.savez_compressed(file, expected=expected, **source.arrays)  # type: ignore[arg-type]  # none is an option
    platform = call.first_result.platform
    arguments = "\n".join(lines)
    text = _SCRIPT.format(op=call.op, platform=platform, device_id=device_id, arguments=arguments, places=[*predicted])
    write_text(path, text)


def unused_script_path(path: Path) -> Path:
    """``path``, or the same with a number after its stem if the script or its arrays would replace a file."""
    candidate, number = path, 1
    while os.path.lexists(candidate) or os.path.lexists(_arrays_path(candidate)):
        number += 1
        candidate = path.with_stem(f"{path.stem}_{number}")
    return candidate


def _arrays_path(script: Path) -> Path:
    return script.with_suffix(".npz")


class _Source:
    """Writes Python that builds the emulator's values with real ttnn. Tensors' values go into ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def of(self, value: object) -> str:
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Device):
            return "device"
        if isinstance(value, SliceType):
            return f"ttnn.Conv2d{value.name}"
        kind = f"ttnn.{type(value).__name__}"
        if isinstance(value, enum.Enum):
            return f"{kind}.{value.name}"
        if isinstance(value, UnaryWithParam):
            return f"{kind}({self._listed([value.op_type, *value.parameters])})"
        if isinstance(value, _TAKE_NO_KEYWORDS):
            return f"{kind}({self._listed(vars(value).values())})"
        if dataclasses.is_dataclass(value):
            changed = [field.name for field in dataclasses.fields(value) if getattr(value, field.name) != field.default]
            keywords = ", ".join(f"{name}={self.of(getattr(value, name))}" for name in changed)
            return f"{kind}({keywords})"
        if isinstance(value, tuple | list):
            return f"[{self._listed(value)}]"
        if isinstance(value, np.generic):
            return self.of(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return repr(value)

    def _tensor(self, tensor: Tensor) -> str:
        name = f"input{len(self.arrays)}"
        self.arrays[name] = tensor.values.astype(np.int32 if tensor.dtype.is_integer else np.float32)
        memory_config = tensor.memory_config() if tensor.device() else None
        return f"tensor({self._listed([name, tensor.dtype, tensor.layout, memory_config])})"

    def _listed(self, items: Iterable[object]) -> str:
        return ", ".join(self.of(item) for item in items if item is not None)
