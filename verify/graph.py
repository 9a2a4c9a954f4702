"""What real ttnn's graph capture shows: device ops, memory traffic, peak memory and transfers."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

_LAYOUT_CHANGE = re.compile("Tilize|Untilize|InterleavedToSharded|ShardedToInterleaved|Reshard")
_UPLOAD = re.compile("to_device|copy_host_to_device|copy_to_device|write_tensor")
_DOWNLOAD = re.compile("Tensor::cpu|copy_device_to_host|copy_to_host")


@dataclass
class Counts:
    ops: Counter[str] = field(default_factory=Counter)
    dram_bytes: int = 0  # each op's inputs and outputs that lie in DRAM, once each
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
    counts = Counts()
    ttnn.graph.begin_graph_capture(getattr(ttnn.graph.RunMode, mode))
    try:
        yield counts
    finally:
        nodes = ttnn.graph.end_graph_capture()
        _count_ops(nodes, counts)
        _find_peaks(nodes, counts)


def _count_ops(nodes: Sequence[Any], counts: Counts) -> None:
    downloaded = False
    for node in nodes:
        kind, name = node["node_type"], node["params"] and node["params"].get("name") or ""
        if name.endswith("Operation"):
            counts.ops[name.removesuffix("Operation").removesuffix("Device")] += kind == "function_start"
            touched = [nodes[n]["params"] for n in node["input_tensors" if kind == "function_start" else "connections"]]
            counts.dram_bytes += sum(x["size"] for x in touched if "::DRAM" in (x or {}).get("memory_config", ""))
        elif kind == "function_start" and not name.startswith("ttnn.") and _UPLOAD.search(name):
            counts.uploads, counts.round_trips, downloaded = counts.uploads + 1, counts.round_trips + downloaded, False
        elif kind == "function_start" and not name.startswith("ttnn.") and _DOWNLOAD.search(name):
            counts.downloads, downloaded = counts.downloads + 1, True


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
