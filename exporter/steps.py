"""A trace's ops as steps of source code, with names for their weights and their configs."""

import dataclasses
import enum
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ttport.common.ttnn_source import Source
from ttport.emulator.configs import UnaryWithParam, WormholeComputeKernelConfig
from ttport.emulator.device import Device
from ttport.emulator.memory import MemoryConfig
from ttport.emulator.table import OPS
from ttport.emulator.tensor import Tensor
from ttport.exporter.tracing import Trace, Traced, Value
from ttport.importer.blocks import NAME, Setting, Step
from ttport.importer.python_text import WIDTH, Names, literal
from ttport.rules.errors import BadInputError

ITSELF = "*"  # ends the name of a layer whose weights a wrapper in weights.py finds

_OF_A_LINEAR_LAYER = ("input_tensor_a", "input_tensor_b", "bias")
_OF_A_CONVOLUTION = (
    *("input_tensor", "input_height", "input_width", "device"),
    *("weight_tensor", "bias_tensor", "return_weights_and_bias"),
)
_MOST_POSITIONAL = 4
_FEWEST_BUNDLED = 3  # options of an op, from which they become one dict in configs.py
_ARGUMENT_WIDTH = 18  # characters, on average


class Form(NamedTuple):
    """In ``call``, ``$0`` and so on are the step's inputs, and ``@0`` and so on its settings."""

    call: str
    avoids: str = ""


@dataclasses.dataclass
class _Call:
    """A ``Form`` in the making. Each input and setting that is added gives its placeholder."""

    function: str
    listed: list[str] = dataclasses.field(default_factory=list)
    inputs: list[int] = dataclasses.field(default_factory=list)
    settings: list[Setting] = dataclasses.field(default_factory=list)

    def input(self, value: Value) -> str:
        self.inputs.append(value.number)
        return f"${len(self.inputs) - 1}"

    def setting(self, setting: Setting) -> str:
        self.settings.append(setting)
        return f"@{len(self.settings) - 1}"


class Steps:
    def __init__(self, trace: Trace) -> None:
        self.weights: dict[str, Tensor] = {}
        self.configs: dict[str, str] = {}  # the name of each, by its source
        self._trace, self._config_names = trace, Names()
        self._weight_names: dict[int, Setting] = {}
        self._layer_names: dict[tuple[int, int], str] = {}
        self._roles = Counter[tuple[str, str]]()
        self.steps = [self._step(op) for op in trace.ops]

    def _step(self, op: Traced) -> Step:
        call = _Call(f"ttnn.{op.op}")
        given = self._through_a_wrapper(op, call, _given(op))
        positional = [] if call.listed else _positional(op, given)
        options = {label: given[label] for label in given if _is_option(label) and label not in positional}
        if len(options) < _FEWEST_BUNDLED:
            options = {}
        for number, (label, value) in enumerate(given.items()):
            if label not in options:
                text = self._argument(op, call, label, value)
                is_positional = positional[number : number + 1] == [label]
                call.listed.append(text if is_positional else f"{label}={text}")
        if options:
            bundle = call.setting(Setting("options", self._bundle(op.op, options)))
            call.listed.append(f"**{bundle}")
        text = f"{call.function}({', '.join(call.listed)})"
        if op.is_tuple and len(op.results) == 1:
            text += "[0]"
        lines = _lines_of_a_call(len(call.listed))
        return Step(Form(text, op.avoids), tuple(call.inputs), op.results, tuple(call.settings), lines)

    def _through_a_wrapper(self, op: Traced, call: _Call, given: dict[str, object]) -> dict[str, object]:
        """Begin a layer's call as one of weights.py's. The arguments that are left come back."""
        if op.op == "conv2d":
            layer = self._layer(op, "weight_tensor", "bias_tensor")
            leading = {"": given["input_tensor"], "size": (given["input_height"], given["input_width"])}
            rest = _beyond_the_wrapper(op, given, self.weights[f"{layer}.weight"])
        elif op.op == "linear" and self._is_a_layer(op):
            layer = self._layer(op, "input_tensor_b", "bias")
            leading = {"": given["input_tensor_a"]}
            rest = {label: given[label] for label in given if label not in _OF_A_LINEAR_LAYER}
        else:
            return given
        call.function = op.op
        call.listed.append(f"p / {call.setting(Setting(NAME, f'{layer}.{ITSELF}'))}")
        call.listed += [self._argument(op, call, label, value) for label, value in leading.items()]
        return rest

    def _argument(self, op: Traced, call: _Call, label: str, value: object) -> str:
        if isinstance(value, Value):
            return call.input(value)
        if isinstance(value, list | tuple) and any(isinstance(item, Value | Tensor) for item in value):
            return f"[{', '.join(self._argument(op, call, label, item) for item in value)}]"
        if not isinstance(value, Tensor):
            return call.setting(Setting(label, self.source(value)))
        weight = self._weight(op, label, value)
        return f"p[{call.setting(weight)}]" if weight.label == NAME else call.setting(weight)

    def _layer_of(self, op: Traced) -> str | None:
        layers = self._trace.layers
        return next((layers[call] for call in reversed(op.within) if call in layers), None)

    def _new_name(self, owner: str, role: str) -> str:
        self._roles[owner, role] += 1
        count = self._roles[owner, role]
        return f"{owner}.{role}" if count == 1 else f"{owner}.{role}{count}"

    def _owner(self, op: Traced) -> str:
        classes = [call.function.partition(".")[0] for call in op.within if "." in call.function]
        return self._layer_of(op) or f"constants.{classes[-1].strip('_') if classes else 'model'}"

    def _weight(self, op: Traced, label: str, tensor: Tensor) -> Setting:
        """A layer's own are found from its name. Others may be used anywhere, and have their whole name."""
        if id(tensor) not in self._weight_names:
            is_of_a_layer = self._layer_of(op) is not None
            role = "bias" if label == "bias" or op.op == "add" else "weight"
            name = self._new_name(self._owner(op), role if is_of_a_layer else "table")
            self.weights[name] = tensor
            whole = Setting("table", f"p.root[{literal(name)}]")
            self._weight_names[id(tensor)] = Setting(NAME, name) if is_of_a_layer else whole
        return self._weight_names[id(tensor)]

    def _is_a_layer(self, op: Traced) -> bool:
        has_weights = isinstance(op.arguments["input_tensor_b"], Tensor) and not isinstance(op.arguments["bias"], Value)
        return has_weights and self._layer_of(op) is not None

    def _layer(self, op: Traced, weight_label: str, bias_label: str) -> str:
        """The name above its weight and bias. A convolution's are those that ttnn prepares them from."""
        weight, bias = op.arguments[weight_label], op.arguments[bias_label]
        if isinstance(weight, Value) or isinstance(bias, Value) or op.arguments.get("return_output_dim"):
            raise BadInputError("a conv2d with computed weights, or with return_output_dim, cannot be exported")
        key = id(weight), id(bias)
        if key not in self._layer_names:
            owner = self._owner(op)
            is_first = not self._roles[owner, "weight"] and not self._roles[owner, "bias"]
            name = self._layer_names[key] = owner if is_first else self._new_name(owner, "part")
            self._roles.update([(name, "weight"), (name, "bias")])
            for role, tensor in (("weight", weight), ("bias", bias)):
                if tensor is not None:
                    on_host = self._trace.on_host.get(id(tensor))
                    self.weights[f"{name}.{role}"] = tensor if on_host is None else on_host
        return self._layer_names[key]

    def _bundle(self, op: str, options: Mapping[str, object]) -> str:
        entries = (f"{label}={self.source(value).removeprefix('configs.')}" for label, value in options.items())
        text = f"dict({', '.join(entries)})"
        if text not in self.configs:
            activation = options.get("activation") or getattr(options.get("conv_config"), "activation", None)
            mark = f"_{activation.op_type.name}" if isinstance(activation, UnaryWithParam) else ""
            self.configs[text] = self._config_names.new(f"{op.rpartition('.')[2].upper()}{mark}_OPTIONS")
        return f"configs.{self.configs[text]}"

    def source(self, value: object) -> str:
        """A config becomes a constant of configs.py."""
        if isinstance(value, Device):
            return "p.device"
        if isinstance(value, enum.Enum) and type(value).__name__ in ("DataType", "Layout"):
            return f"ttnn.{value.name.lower()}" if type(value).__name__ == "DataType" else f"ttnn.{value.name}_LAYOUT"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.source, value))}]"
        if isinstance(value, MemoryConfig) and not value.is_sharded():
            return f"ttnn.{value.buffer_type.name}_MEMORY_CONFIG"
        if isinstance(value, str):
            return literal(value)
        text = Source().of(value)
        if (not dataclasses.is_dataclass(value) and not text.endswith(")")) or isinstance(value, float):
            return text
        if text not in self.configs:
            self.configs[text] = self._config_names.new(_config_name(value))
        return f"configs.{self.configs[text]}"


def _given(op: Traced) -> dict[str, object]:
    """The arguments that are not at their defaults."""
    defaults = OPS[op.op].defaults
    return {name: value for name, value in op.arguments.items() if not _is_default(value, defaults.get(name))}


def _positional(op: Traced, given: Mapping[str, object]) -> list[str]:
    """Of a long list, only the first goes without its name."""
    names = OPS[op.op].positional
    return names if len(given.keys() & set(names)) <= _MOST_POSITIONAL else names[:1]


def _lines_of_a_call(argument_count: int) -> int:
    """Its arguments fit beside its name, on one line of their own, or on a line each."""
    width = argument_count * _ARGUMENT_WIDTH
    if width > 2 * WIDTH:
        return argument_count + 2
    return 3 if width > WIDTH else 1


def _beyond_the_wrapper(op: Traced, given: Mapping[str, object], weight: Tensor) -> dict[str, object]:
    """The arguments that ``conv2d`` in weights.py does not work out from the weight's shape."""
    out_channels, group_channels, rows, columns = weight.shape
    implied = {
        "batch_size": 1,
        "in_channels": group_channels * op.arguments["groups"],
        "out_channels": out_channels,
        "kernel_size": (rows, columns),
        "padding": (rows // 2, rows // 2, columns // 2, columns // 2),
    }
    own = {"padding": op.arguments["padding"], **given}
    own = {label: value for label, value in own.items() if label not in _OF_A_CONVOLUTION}
    return {label: value for label, value in own.items() if not _is_default(value, implied.get(label))}


def _is_option(label: str) -> bool:
    return label.endswith("_config") or label in ("dtype", "activation", "core_grid", "output_layout")


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, Tensor | Value):
        return False
    if isinstance(value, Sequence) and isinstance(default, tuple):
        return not any(isinstance(item, Tensor) for item in value) and tuple(value) == default
    return value is None or (type(value) is type(default) and value == default)


def _config_name(value: object) -> str:
    if isinstance(value, UnaryWithParam):
        return value.op_type.name
    if isinstance(value, WormholeComputeKernelConfig):
        marks = {"FP32": value.fp32_dest_acc_en, "L1_ACC": value.packer_l1_acc}
        return "_".join([value.math_fidelity.name.upper(), *(mark for mark, is_set in marks.items() if is_set)])
    words = re.findall(r"[A-Z][a-z0-9]+|[A-Z]+(?![a-z])", type(value).__name__)
    return "_".join(
        word for word in words if word not in ("Multi", "Core", "Reuse", "Config") or words[0] == word
    ).upper()
