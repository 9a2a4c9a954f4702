"""What a dry run's graph tells of ttnn's choices."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ttport.emulator.chip.formats import BF16, FP32, TILE, TILE_BYTES, DataType
from ttport.emulator.choices import Choices, ConvChoice, MatmulChoice, Spec
from ttport.emulator.configs import MathFidelity, WormholeComputeKernelConfig
from ttport.emulator.memory import TensorMemoryLayout
from ttport.targets.graphs import PROGRAM_BUFFERS, Node, cores_in, started_op

_DOUBLE_BUFFERED = 2
_FOR_ANY_SHAPE = ("UnaryDeviceOperation", "BinaryNgDeviceOperation")


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    dtype: str
    memory: str
    layout: str

    @property
    def sharding(self) -> str:
        return _found(r"TensorMemoryLayout::(\w+)", self.memory)

    @property
    def has_shards(self) -> bool:
        return self.sharding != "INTERLEAVED" and "shard_spec=ShardSpec" in self.memory

    @property
    def shard_width(self) -> int:
        return int(_found(r"shape=\[\d+, (\d+)\]", self.memory))


@dataclass
class DeviceOp:
    name: str
    settings: str
    inputs: list[Operand]
    buffer_bytes: list[int] = field(default_factory=list)
    core_ranges: set[str] = field(default_factory=set)  # of its buffers
    results: list[Node] = field(default_factory=list)  # of the graph; see ``operand``

    @property
    def cores(self) -> int:
        return len({core for ranges in self.core_ranges for core in cores_in(ranges)})

    @property
    def program(self) -> tuple[object, ...]:
        """Equal for two ops that ttnn would run with one cached program."""
        # The graph does not print which cores were asked for, so those of the buffers stand for them.
        cores, inputs = frozenset(self.core_ranges), self.inputs
        if self.name in _FOR_ANY_SHAPE and all(x.layout == "TILE" for x in inputs):
            inputs = [replace(x, shape=()) for x in inputs]
        return self.name, self.settings, cores, *inputs


def _found(pattern: str, text: str) -> str:
    match = re.search(pattern, text)
    if match is None:
        raise ValueError(f"this ttnn's graph lacks {pattern!r} in {text!r}")
    return match[1]


def device_ops(nodes: Sequence[Node]) -> list[DeviceOp]:
    found: list[DeviceOp] = []
    for node in nodes:
        kind, about = node["node_type"], node["params"]
        if started_op(node):
            inputs = [operand(nodes[number]) for number in node["input_tensors"]]
            found.append(DeviceOp(about["name"], "".join(node["arguments"][:1]), inputs))
        elif kind in PROGRAM_BUFFERS and found:
            found[-1].buffer_bytes.append(int(about["size"]))
            found[-1].core_ranges.add(about["core_range_set"])
        elif kind == "function_end" and found and about["name"] == found[-1].name:
            following = (nodes[number] for number in node["connections"])
            found[-1].results = [x for x in following if x["node_type"] == "tensor"]
    return found


def operand(tensor: Node) -> Operand:
    about = tensor["params"]
    shape = tuple(map(int, re.findall(r"\d+", about["shape"])))
    dtype, layout = about["dtype"].removeprefix("DataType::"), about["layout"].removeprefix("Layout::")
    return Operand(shape, dtype, about.get("memory_config", ""), layout)


def choices_in(ops: Sequence[DeviceOp], results: Sequence[Spec]) -> Choices:
    matmuls = [op for op in ops if op.name == "MatmulDeviceOperation"]
    convolutions = [op for op in ops if op.name == "Conv2dDeviceOperation"]
    return Choices(
        tuple(results),
        tuple(op.name for op in ops),
        _matmul(matmuls[0]) if matmuls else None,
        _convolution(convolutions or [op for op in matmuls if op.inputs[0].has_shards]),
    )


def _convolution(slices: Sequence[DeviceOp]) -> ConvChoice | None:
    """None if there is no sharded slice, or if they are not all alike. A 1x1 convolution's slice is a matmul."""
    forms = {(op.inputs[0].sharding, op.inputs[0].shard_width) for op in slices}
    if len(forms) != 1:
        return None
    ((sharding, width),) = forms
    return ConvChoice(TensorMemoryLayout[sharding], width, len(slices))


def _matmul(op: DeviceOp) -> MatmulChoice:
    def is_set(name: str) -> bool:
        return _found(rf"{name}=(\w+)", op.settings) in ("1", "true")

    config = WormholeComputeKernelConfig(
        math_fidelity=MathFidelity[_found(r"math_fidelity=(\w+)", op.settings)],
        math_approx_mode=is_set("math_approx_mode"),
        fp32_dest_acc_en=is_set("fp32_dest_acc_en"),
        packer_l1_acc=is_set("packer_l1_acc"),
    )
    has_bias = len(op.inputs) > 2 and op.inputs[2].shape[-2:] in ((1, op.inputs[1].shape[-1]), op.inputs[1].shape[-1:])
    return MatmulChoice(config, block_tiles(op), has_bias)


def block_tiles(op: DeviceOp) -> tuple[int, ...]:
    """The program config prints as "<variant>", but the sizes of the buffers give its blocks away.

    A block of the left operand is height x inner tiles, one of the right inner x width, and their sum height x width.
    """
    left, right = op.inputs[0], op.inputs[1] if len(op.inputs) > 1 else op.inputs[0]
    inner_tiles = math.ceil(left.shape[-1] / TILE)
    blocks = [size for size in range(1, inner_tiles + 1) if inner_tiles % size == 0]
    is_batched = math.prod(left.shape[:-2]) > 1
    if left.has_shards or (math.prod(right.shape[:-2]) > 1 and not is_batched):  # a core holds all its rows at once
        return tuple(blocks)
    if len(op.buffer_bytes) < 3 or not {left.dtype, right.dtype} <= {dtype.name for dtype in TILE_BYTES}:
        return ()
    left_tiles = op.buffer_bytes[0] // TILE_BYTES[DataType[left.dtype]]
    right_tiles = op.buffer_bytes[1] // TILE_BYTES[DataType[right.dtype]]
    result = DataType[_found(r"DataType::(\w+)", op.settings)]
    first_sum_tiles = op.buffer_bytes[2] / TILE_BYTES[result]
    if (left_tiles, right_tiles, first_sum_tiles) == (_DOUBLE_BUFFERED,) * 3:
        return (inner_tiles,)  # ttnn's simplest kernel, which streams single tiles into one sum
    any_sum_tiles = {size / TILE_BYTES[dtype] for size in op.buffer_bytes[2:] for dtype in (result, BF16, FP32)}

    def fits(block: int, sum_tiles: set[float]) -> bool:
        depths = [(_DOUBLE_BUFFERED, _DOUBLE_BUFFERED)] if block < inner_tiles else [(1, 1)]
        if is_batched and block == inner_tiles:  # unless the batch is fused into the height
            depths += [(_DOUBLE_BUFFERED, _DOUBLE_BUFFERED), (_DOUBLE_BUFFERED, 1)]
        for left_depth, right_depth in depths:
            height, width = left_tiles / (block * left_depth), right_tiles / (block * right_depth)
            if height.is_integer() and width.is_integer() and height * width in sum_tiles:
                return True
        return False

    by_first = tuple(block for block in blocks if fits(block, {first_sum_tiles}))
    return by_first or tuple(block for block in blocks if fits(block, any_sum_tiles))
