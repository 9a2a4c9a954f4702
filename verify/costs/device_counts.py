"""What real ttnn's graph capture shows: device ops, memory traffic, peak memory and transfers."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal

from ttport.emulator.table import names_of
from ttport.rules.calls import Call
from ttport.targets.calls import intercepted
from ttport.targets.dry import Planned, planned_calls
from ttport.targets.graphs import Node, bytes_in_tensors, peak_l1, started_op

RunMode = Literal["NORMAL", "NO_DISPATCH"]
Transfer = Literal["up", "down"]

# The graph names the device's programs, several of which may serve one op of the table.
_LAYOUT_CHANGE = re.compile("Tilize|Untilize|InterleavedToSharded|ShardedToInterleaved|Reshard")
_UPLOADS = names_of("upload")
_DOWNLOADS = names_of("download")
_PROGRAM_STARTS = "circular_buffer_deallocate_all"


@dataclass
class Counts:
    ops: Counter[str] = field(default_factory=Counter)
    refused_ops: list[str] = field(default_factory=list)  # begun, and never launched
    dram_bytes: int = 0  # each op's inputs and outputs that lie in DRAM, once each; a slice reads only what it copies
    peak_l1: int | None = None  # on one core: tensors, and the running op's buffers. Only a dry run lists those
    peak_l1_tensors: int = 0  # on one core, without the ops' buffers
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

    def take_peak_l1(self, dry: "Counts") -> None:
        """A dry run allocates nothing, so code that asks for the free L1 may place its tensors otherwise in one."""
        same_placements = dry.peak_l1_tensors == self.peak_l1_tensors
        self.peak_l1 = dry.peak_l1 if same_placements else None


def can_count(ttnn: ModuleType) -> bool:
    return hasattr(ttnn, "graph")


@contextlib.contextmanager
def counted(ttnn: ModuleType, mode: RunMode = "NORMAL") -> Iterator[Counts]:
    """The counts are filled in on leaving. NO_DISPATCH is a dry run: nothing runs, and no memory limit holds."""
    counts = Counts()
    transfers: list[Transfer] = []
    ttnn.graph.begin_graph_capture(getattr(ttnn.graph.RunMode, mode))
    try:
        with _noting_transfers(ttnn, transfers):
            yield counts
    finally:
        nodes = ttnn.graph.end_graph_capture()
        _count_ops(nodes, counts)
        _count_transfers(nodes, transfers, counts)
        counts.dram_bytes = _dram_traffic(nodes)
        counts.peak_dram = max(bytes_in_tensors(nodes, "DRAM", "size"), default=0)
        counts.peak_l1_tensors = max(bytes_in_tensors(nodes, "L1", "max_size_per_bank"), default=0)
        if mode == "NO_DISPATCH":
            counts.peak_l1 = peak_l1(nodes)


@contextlib.contextmanager
def counted_by_call(ttnn: ModuleType) -> Iterator[Counts]:
    """On the target ``Dry``, which gives each call's graph and the memory that is really in use."""
    counts = Counts(peak_l1=0)
    transfers: list[Transfer] = []

    def note(planned: Planned) -> None:
        _count_ops(planned.nodes, counts)
        if planned.refused:
            counts.refused_ops.append(planned.refused)
        counts.dram_bytes += _dram_traffic(planned.nodes)
        counts.peak_l1 = max(counts.peak_l1 or 0, planned.peak_l1)
        counts.peak_dram = max(counts.peak_dram, planned.dram_in_use)

    def note_weights(call: Call) -> None:
        if call["weight_tensor"].device() is None:
            transfers.append("up")

    # Without a program cache, a graph also uploads the tables that a real run keeps, so it cannot count transfers.
    try:
        with (
            planned_calls(note),
            _noting_transfers(ttnn, transfers),
            intercepted(ttnn, note_weights, ["conv2d", "conv_transpose2d"]),
        ):
            yield counts
    finally:
        _count_transfers([], transfers, counts)


def _noting_transfers(ttnn: ModuleType, transfers: list[Transfer]) -> contextlib.AbstractContextManager[object]:
    def note(call: Call) -> None:
        if call.op in _DOWNLOADS:
            if call.input.device() is not None:
                transfers.append("down")
        elif call.result is None or call.result.device() is not None:  # a copy into a tensor has no result
            transfers.append("up")

    return intercepted(ttnn, note, _UPLOADS + _DOWNLOADS)


def count_frame(ttnn: ModuleType, run: Callable[[], object]) -> Counts:
    """Of a model that has run before, so that the dry run for its peak L1 leaves it no constants without values."""
    with counted(ttnn) as counts:
        run()
    with counted(ttnn, "NO_DISPATCH") as dry:
        run()
    counts.take_peak_l1(dry)
    return counts


def _count_ops(nodes: Sequence[Node], counts: Counts) -> None:
    begun = None
    for node in nodes:
        if name := started_op(node):
            if begun:
                counts.refused_ops.append(begun)
            begun = name
        elif begun and node["node_type"] == _PROGRAM_STARTS:
            counts.ops[begun] += 1
            begun = None
    if begun:
        counts.refused_ops.append(begun)


def _count_transfers(nodes: Sequence[Node], transfers: Sequence[Transfer], counts: Counts) -> None:
    """The graph also shows what ops upload by themselves, such as weights. Its downloads include its own."""
    started = [node["params"]["name"] for node in nodes if node["node_type"] == "function_start"]
    counts.uploads = max(transfers.count("up"), started.count("Tensor::to_device"))
    counts.downloads = transfers.count("down")
    counts.round_trips = list(itertools.pairwise(transfers)).count(("down", "up"))


def _dram_traffic(nodes: Sequence[Node]) -> int:
    total = 0
    slice_reads_dram = False
    for node in nodes:
        if name := started_op(node):
            inputs = (nodes[number]["params"] for number in node["input_tensors"])
            read = sum(x["size"] for x in inputs if "::DRAM" in x.get("memory_config", ""))
            touches_a_part = "Slice" in name or name == "FillPad"
            if not touches_a_part:
                total += read
            slice_reads_dram = name.endswith("Slice") and read > 0
        elif node["node_type"] == "buffer_allocate":
            result = node["params"]
            if result["type"] == "DRAM":
                total += result["size"]
            if slice_reads_dram:
                total += result["size"]
            slice_reads_dram = False
    return total
