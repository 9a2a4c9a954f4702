"""What real ttnn's graph capture shows: device ops, memory traffic, peak memory and transfers."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ttport.targets.calls import Call, intercepted

_LAYOUT_CHANGE = re.compile("Tilize|Untilize|InterleavedToSharded|ShardedToInterleaved|Reshard")
_UPLOADS = ("from_torch", "as_tensor", "to_device", "copy_host_to_device_tensor")
_DOWNLOADS = ("to_torch", "from_device")


@dataclass
class Counts:
    ops: Counter[str] = field(default_factory=Counter)
    dram_bytes: int = 0  # each op's inputs and outputs that lie in DRAM, once each; a slice reads only what it copies
    peak_l1: int = 0  # on one core: tensors, and the running op's buffers
    peak_dram: int = 0  # above what was allocated before
    uploads: int = 0
    downloads: int = 0
    round_trips: int = 0  # uploads that follow a download

    @property
    def op_count(self) -> int:
        return sum(self.ops.values())

    @property
    def layout_changes(self) -> int:
        return sum(count for name, count in self.ops.items() if _LAYOUT_CHANGE.search(name))


@contextlib.contextmanager
def counted(ttnn: Any, mode: str = "NORMAL") -> Iterator[Counts]:
    """The counts are filled in on leaving. In the mode NO_DISPATCH nothing runs, and no memory limit holds."""
    counts, transfers = Counts(), list[str]()

    def note(call: Call) -> None:
        tensor = call.argument(0, "tensor") if call.op in _DOWNLOADS else call.result
        if tensor is None or tensor.device() is not None:
            transfers.append("d" if call.op in _DOWNLOADS else "u")

    ttnn.graph.begin_graph_capture(getattr(ttnn.graph.RunMode, mode))
    try:
        with intercepted(ttnn, note, _UPLOADS + _DOWNLOADS):
            yield counts
    finally:
        nodes = ttnn.graph.end_graph_capture()
        _count_ops(nodes, counts)
        _find_peaks(nodes, counts)
        # The graph also shows what ops upload by themselves, such as weights. Its downloads include its own.
        by_graph = sum(
            node["node_type"] == "function_start" and node["params"]["name"] == "Tensor::to_device" for node in nodes
        )
        counts.uploads, counts.downloads = max(transfers.count("u"), by_graph), transfers.count("d")
        counts.round_trips = "".join(transfers).count("du")


def _count_ops(nodes: Sequence[Any], counts: Counts) -> None:
    slice_reads_dram = False
    for node in nodes:
        kind, about = node["node_type"], node["params"]
        if kind == "function_start" and about["name"].endswith("Operation"):
            counts.ops[name := about["name"].removesuffix("Operation").removesuffix("Device")] += 1
            inputs = (nodes[number]["params"] for number in node["input_tensors"])
            read = sum(x["size"] for x in inputs if "::DRAM" in x.get("memory_config", ""))
            touches_a_part = "Slice" in name or name == "FillPad"
            counts.dram_bytes += 0 if touches_a_part else read
            slice_reads_dram = name.endswith("Slice") and read > 0
        elif kind == "buffer_allocate":
            counts.dram_bytes += about["size"] * ((about["type"] == "DRAM") + slice_reads_dram)
            slice_reads_dram = False


def _find_peaks(nodes: Sequence[Any], counts: Counts) -> None:
    live: dict[str, dict[int, int]] = {"L1": {}, "DRAM": {}}  # sizes by address
    buffers_from = buffers_to = 0
    for node in nodes:
        kind, about = node["node_type"], node["params"]
        if kind == "buffer_allocate" and about["type"] in live:
            live[about["type"]][about["address"]] = about["max_size_per_bank" if about["type"] == "L1" else "size"]
            counts.peak_dram = max(counts.peak_dram, sum(live["DRAM"].values()))
        elif kind == "buffer_deallocate" and about["type"] in live:
            live[about["type"]].pop(about["address"], None)
        elif kind == "circular_buffer_allocate" and about["globally_allocated"] == "0":
            buffers_from = min(buffers_from or about["address"], about["address"])
            buffers_to = max(buffers_to, about["address"] + about["size"])
        elif kind == "function_end":
            counts.peak_l1 = max(counts.peak_l1, sum(live["L1"].values()) + buffers_to - buffers_from)
            buffers_from = buffers_to = 0
