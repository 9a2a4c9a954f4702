"""Real ttnn's counts as rows of a table."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ttport.verify.costs.device_counts import Counts

_OPS_NAMED = 4


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def count_rows(counts: "Counts") -> list[tuple[str, str]]:
    commonest = ", ".join(f"{count} {name}" for name, count in counts.ops.most_common(_OPS_NAMED))
    layout_share = counts.layout_changes / max(counts.op_count, 1)
    peak_l1 = "not measured" if counts.peak_l1 is None else f"{counts.peak_l1 / 1e3:,.0f} kB on a core"
    return [
        ("device ops", f"{counts.op_count} ({commonest})" if commonest else "0"),
        ("layout changes", f"{counts.layout_changes} ({layout_share:.1%})"),
        ("DRAM traffic", megabytes(counts.dram_bytes)),
        ("peak L1", peak_l1),
    ]
