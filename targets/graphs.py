"""Reading real ttnn's graph capture: its device ops, their cores, and the memory that they take."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Node = Mapping[str, Any]  # ttnn's JSON
Core = tuple[int, int]

PROGRAM_BUFFERS = ("circular_buffer_allocate", "dataflow_buffer_allocate", "scratchpad_allocate")


def started_op(node: Node) -> str | None:
    """A device op has a bare name, such as Pool2D. The functions around it have a namespace."""
    if node["node_type"] != "function_start" or not node["params"]["name"].isidentifier():
        return None
    return short_name(node["params"]["name"])


def short_name(device_op: str) -> str:
    return device_op.removesuffix("Operation").removesuffix("Device")


def bytes_in_tensors(nodes: Sequence[Node], memory: str, size_field: str) -> Iterator[int]:
    """After each node, above those at the start. A dry run gives buffers no address, so their own node names them."""
    sizes: dict[int, int] = {}
    total = 0
    for node in nodes:
        if node["node_type"] == "buffer_allocate" and node["params"]["type"] == memory:
            sizes[node["connections"][0]] = node["params"][size_field]
            total += node["params"][size_field]
        elif node["node_type"] == "buffer_deallocate":
            total -= sizes.pop(node["connections"][0], 0)
        yield total


def peak_l1(nodes: Sequence[Node]) -> int:
    """On one core: the tensors that the graph allocates, and the running op's buffers. Only a dry run lists those."""
    peak = 0
    in_buffers = Counter[Core]()
    for node, in_tensors in zip(nodes, bytes_in_tensors(nodes, "L1", "max_size_per_bank"), strict=True):
        kind, about = node["node_type"], node["params"]
        if kind in PROGRAM_BUFFERS and not _lies_in_a_tensor(about):
            in_buffers.update(dict.fromkeys(cores_in(about["core_range_set"]), about["size"]))
        elif kind == "function_end":
            peak = max(peak, in_tensors + max(in_buffers.values(), default=0))
            in_buffers.clear()
    return peak


def _lies_in_a_tensor(buffer: Node) -> bool:
    return "1" in (buffer.get("globally_allocated"), buffer.get("borrows_memory"))


@functools.cache
def cores_in(ranges: str) -> list[Core]:
    """From text such as ``{[0-0 - 10-7], [0-8 - 3-8]}``."""
    cores: list[Core] = []
    for corners in re.findall(r"(\d+)-(\d+) - (\d+)-(\d+)", ranges):
        left, top, right, bottom = map(int, corners)
        cores += itertools.product(range(left, right + 1), range(top, bottom + 1))
    return cores
