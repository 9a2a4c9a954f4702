"""Writing scripts for real ttnn, which need nothing of ttport. Their arrays lie beside them as .npz."""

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
from ttport.emulator.tensor import Tensor

OPENING = """from pathlib import Path

import numpy as np
import torch
import ttnn

arrays = np.load(Path(__file__).with_suffix(".npz"))
device = ttnn.open_device(device_id={device_id}, l1_small_size=32768)


def tensor(name, dtype, layout, memory_config=None):
    on_host = ttnn.from_torch(torch.tensor(arrays[name]), dtype, layout=layout)
    return on_host if memory_config is None else ttnn.to_device(on_host, device, memory_config=memory_config)
"""
_TAKE_NO_KEYWORDS = (CoreCoord, CoreRange, CoreRangeSet, MemoryConfig, ShardSpec)


def unused_script_path(path: Path) -> Path:
    """``path``, or the same with a number after its stem if the script or its arrays would replace a file."""
    candidate, number = path, 1
    while os.path.lexists(candidate) or os.path.lexists(arrays_path(candidate)):
        number += 1
        candidate = path.with_stem(f"{path.stem}_{number}")
    return candidate


def arrays_path(script: Path) -> Path:
    return script.with_suffix(".npz")


class Source:
    """Writes Python that builds the emulator's values with real ttnn. Tensors' values go into ``arrays``."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def of(self, value: object) -> str:
        if isinstance(value, Tensor):
            return self.tensor(value)
        if isinstance(value, Device):
            return "device"
        if isinstance(value, SliceType):
            return f"ttnn.Conv2d{value.name}"
        kind = f"ttnn.{type(value).__name__}"
        if isinstance(value, enum.Enum):
            return f"{kind}.{value.name}"
        if isinstance(value, UnaryWithParam):
            return f"{kind}({self.listed([value.op_type, *value.parameters])})"
        if isinstance(value, _TAKE_NO_KEYWORDS):
            return f"{kind}({self.listed(vars(value).values())})"
        if dataclasses.is_dataclass(value):
            changed = [field.name for field in dataclasses.fields(value) if getattr(value, field.name) != field.default]
            keywords = ", ".join(f"{name}={self.of(getattr(value, name))}" for name in changed)
            return f"{kind}({keywords})"
        if isinstance(value, tuple | list):
            return f"[{self.listed(value)}]"
        if isinstance(value, np.generic):
            return self.of(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return repr(value)

    def tensor(self, tensor: Tensor) -> str:
        return self.upload(
            tensor.values, tensor.dtype, tensor.layout, tensor.memory_config() if tensor.device() else None
        )

    def upload(self, values: np.ndarray, dtype: enum.Enum, layout: enum.Enum, memory_config: object) -> str:
        name = f"input{len(self.arrays)}"
        self.arrays[name] = values.astype(np.int32 if "INT" in dtype.name else np.float32)
        return f"tensor({self.listed([name, dtype, layout, memory_config])})"

    def listed(self, items: Iterable[object]) -> str:
        return ", ".join(self.of(item) for item in items if item is not None)

    def save(self, path: Path, text: str, **results: np.ndarray) -> None:
        with atomic_write(arrays_path(path)) as file:
            np.savez_compressed(file, **results, **self.arrays)  # type: ignore[arg-type]  # none is an option
        write_text(path, text)
