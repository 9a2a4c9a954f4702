"""The ops that some code calls, on any target, as the lines of a script."""

from typing import Any

from ttport.common.tensors import as_array
from ttport.common.ttnn_source import Source
from ttport.emulator.nesting import find_nested
from ttport.emulator.table import OPS
from ttport.rules.calls import Call
from ttport.targets import Device, Tensor, api
from ttport.targets.transfer import to_numpy


class Transcript(Source):
    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.tensor_type = device, api(device).Tensor
        self.lines: list[str] = []
        self.made: list[Tensor] = []  # kept alive, as the script's variables keep them
        self.last_read: Tensor | None = None

    def hear(self, call: Call) -> None:
        entry = OPS.get(call.op)
        if entry and entry.kind == "download":
            self.last_read = call.input
            return
        if call.op == "from_torch":
            text = self._upload_like(call.result, as_array(call.input))
        else:
            text = f"ttnn.{call.op}({', '.join(self._arguments(call))})"
        targets = self._targets(call.result)
        self.lines.append(text if targets == "_" else f"{targets} = {text}")

    def of(self, value: Any) -> str:
        if value is self.device:
            return "device"
        if isinstance(value, self.tensor_type):
            return self.name_of(value) or self._upload_like(value, to_numpy(value))
        if type(value).__module__.startswith("ttnn"):
            from ttport.targets.shadow.translate import translated  # it imports real ttnn

            return super().of(translated(value))
        return super().of(value)

    def name_of(self, tensor: object) -> str | None:
        return next((f"x{number}" for number, made in enumerate(self.made) if made is tensor), None)

    def _upload_like(self, tensor: Tensor, values: Any) -> str:
        memory_config = None if tensor.device() is None else tensor.memory_config()
        return self.upload(values, tensor.dtype, tensor.layout, memory_config)

    def _arguments(self, call: Call) -> list[str]:
        """By position as far as they go, as an op's overloads name those differently."""
        entry = OPS.get(call.op)
        defaults = entry.defaults if entry else {}
        positional = entry.positional if entry else [name for name in call.arguments if name.isdigit()]
        shown: list[str] = []
        for place, (name, value) in enumerate(call.arguments.items()):
            if entry and (value is None or value is defaults.get(name)):
                continue
            is_next = name in positional and place == len(shown)
            shown.append(self.of(value) if is_next else f"{name}={self.of(value)}")
        return shown

    def _targets(self, result: object) -> str:
        """The left side of an assignment that names each tensor in a result."""
        if not find_nested(result, self.tensor_type):
            return "_"
        if isinstance(result, tuple | list):
            return f"[{', '.join(map(self._targets, result))}]"
        if self.name_of(result) is None:
            self.made.append(result)  # type: ignore[arg-type]  # of tensor_type
        return str(self.name_of(result))
