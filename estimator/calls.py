"""The programs of a call, guessed from its arguments, for where ttnn is not there to say.

It knows no sharding and no blocking, so it serves to compare two plans of one port, and not as an estimate.
"""

import math
import re

from ttport.common.formats import TILE
from ttport.common.precision import FIDELITIES
from ttport.emulator.nesting import find_nested
from ttport.emulator.table import OPS
from ttport.emulator.tensor import Tensor
from ttport.estimator.programs import Operand, Program
from ttport.rules.calls import Call

# A program's name tells the cost model its kind. The first whose pattern is in an op's name.
_PROGRAMS = {
    "linear|matmul": "Matmul",
    "attention": "SDPA",
    "group_norm": "GroupNorm",
    "norm|softmax": "LayerNorm",
    "pool": "Pool",
    "to_layout": "Tilize",
    "^(sum|mean|max|min)$": "Reduce",
    "to_memory_config|_heads": "Copy",
    "^topk": "TopK",
}
_BY_OWN_NAME = re.compile(
    "concat|slice|pad|permute|transpose|reshape|sort|gather|embedding|grid_sample|upsample|repeat"
)
_BLOCK_TILES = 4  # of a matmul's inner dimension, as is usual


def programs_of(call: Call) -> list[Program]:
    entry, results = OPS.get(call.op), list(find_nested(call.first_result, Tensor))
    sources = list(find_nested(list(call.arguments.values()), Tensor))
    if not (entry and entry.kind == "compute" and call.platform and sources and results):
        return []
    if results[0].buffer is sources[0].buffer:  # a view
        return []
    inputs, outputs = tuple(map(_operand, sources)), tuple(map(_operand, results))
    cores = math.prod(call.platform.grid)
    settings = FIDELITIES[entry.math(call, call.platform).phases - 1] if entry.math else ""
    if call.op.startswith("conv") and entry.multiply_adds:
        return _convolution(inputs[0], inputs[1].dtype, outputs[0], entry.multiply_adds(call), cores, settings)
    return [Program(_name(call.op, len(inputs)), inputs, outputs, cores, settings, _BLOCK_TILES)]


def _name(op: str, input_count: int) -> str:
    if _BY_OWN_NAME.fullmatch(op):
        return op.title().replace("_", "")
    elementwise = "Binary" if input_count > 1 else "Unary"
    return next((name for pattern, name in _PROGRAMS.items() if re.search(pattern, op)), elementwise)


def _convolution(
    source: Operand, weight_dtype: str, result: Operand, multiply_adds: int, cores: int, settings: str
) -> list[Program]:
    inner = max(multiply_adds // math.prod(result.shape), 1)
    weights = Operand((1, 1, inner, result.shape[3]), weight_dtype, True, True, "INTERLEAVED")
    is_tall = result.rows >= cores * TILE
    sharded = Operand(source.shape, source.dtype, False, False, "HEIGHT_SHARDED")
    sums = Operand(result.shape, result.dtype, True, False, "HEIGHT_SHARDED" if is_tall else "BLOCK_SHARDED")
    return [
        Program("InterleavedToSharded", (source,), (sharded,), cores),
        Program("Halo", (sharded,), (sharded,), cores),
        Program("Conv2d", (sharded, weights), (sums,), cores, settings),
    ]


def _operand(x: Tensor) -> Operand:
    memory = x.memory_config()
    place = f"{memory.buffer_type.name} {memory.memory_layout.name}"
    return Operand.of(tuple(x.shape), x.dtype.name, x.layout.name, place)
