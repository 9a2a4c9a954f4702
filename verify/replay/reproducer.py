"""One call of the emulator as a script for real ttnn, which needs nothing of ttport."""

import dataclasses
import enum
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

import ttport.emulator as emulator
from ttport.common.files import atomic_write, write_text
from ttport.emulator.table import OPS
from ttport.rules.calls import Call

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
values = ttnn.to_torch(result[0] if isinstance(result, tuple | list) else result).double().numpy()
ttnn.close_device(device)
same = np.isclose(values.ravel(), arrays["expected"].ravel(), rtol=0, atol=0, equal_nan=True)
print(f"{{same.mean():.4%}} of {{same.size}} values are as expected")
raise SystemExit(0 if same.all() else 1)
'''
_POSITIONAL = (emulator.CoreCoord, emulator.CoreRange, emulator.MemoryConfig, emulator.ShardSpec, emulator.CoreRangeSet)


def _source(value: Any, arrays: dict[str, np.ndarray]) -> str:
    """Python that builds ``value`` with real ttnn. Tensors' values go into ``arrays``."""

    def listed(items: Any) -> str:
        return ", ".join(_source(item, arrays) for item in items if item is not None)

    if isinstance(value, emulator.Tensor):
        arrays[name := f"input{len(arrays)}"] = value.values.astype(np.int32 if value.dtype.is_integer else np.float32)
        return f"tensor({listed([name, value.dtype, value.layout, value.device() and value.memory_config()])})"
    if isinstance(value, emulator.Device):
        return "device"
    if isinstance(value, emulator.SliceType):
        return f"ttnn.Conv2d{value.name}"
    if isinstance(value, enum.Enum):
        return f"ttnn.{type(value).__name__}.{value.name}"
    if isinstance(value, emulator.UnaryWithParam):
        return f"ttnn.UnaryWithParam({listed([value.op_type, *value.parameters])})"
    if isinstance(value, _POSITIONAL):
        return f"ttnn.{type(value).__name__}({listed(vars(value).values())})"
    if dataclasses.is_dataclass(value):
        fields = [(f.name, item) for f in dataclasses.fields(value) if (item := getattr(value, f.name)) != f.default]
        return f"ttnn.{type(value).__name__}({', '.join(f'{k}={_source(v, arrays)}' for k, v in fields)})"
    if isinstance(value, tuple | list):
        return f"[{listed(value)}]"
    value = value.item() if isinstance(value, np.generic) else value
    return f'float("{value}")' if isinstance(value, float) and not np.isfinite(value) else repr(value)


def unused_script_path(path: Path) -> Path:
    """``path``, or the same with a number after its stem if the script or its arrays would replace a file."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    candidates = itertools.chain([path], numbered)
    return next(x for x in candidates if not os.path.lexists(x) and not os.path.lexists(x.with_suffix(".npz")))


def write(call: Call, path: Path, device_id: int = 0) -> None:
    """Write the script to ``path``, and its inputs and expected values beside it as .npz."""
    arrays: dict[str, np.ndarray] = {}
    defaults = OPS[call.op].defaults
    chosen = {name: value for name, value in call.arguments.items() if value is not defaults[name]}
    given = [f"{name}={_source(value, arrays)}" for name, value in chosen.items() if value is not None]
    with atomic_write(path.with_suffix(".npz")) as file:
        np.savez_compressed(file, expected=call.first_result.values, **arrays)
    arguments = "\n".join(f"    {argument}," for argument in given)
    platform = call.first_result.platform
    write_text(path, _SCRIPT.format(op=call.op, platform=platform, device_id=device_id, arguments=arguments))
