"""How ttnn cuts a sliding window's output into slices along one axis."""

import math
from typing import NamedTuple


class Axis(NamedTuple):
    size: int  # of the input
    span: int  # of one patch
    stride: int
    before: int  # padding
    after: int

    @property
    def outputs(self) -> int:
        return (self.size + self.before + self.after - self.span) // self.stride + 1

    def slices(self, count: int, unit: int = 1) -> list[range]:
        """Equal shares of whole units; the first ones take what is left over."""
        each, left_over = divmod(math.ceil(self.outputs / unit), count)
        edges = [min((number * each + min(number, left_over)) * unit, self.outputs) for number in range(count + 1)]
        return [range(edges[number], edges[number + 1]) for number in range(count)]

    def reads_all(self, outputs: range) -> bool:
        first = outputs.start * self.stride - self.before
        end = (outputs.stop - 1) * self.stride - self.before + self.span
        return first <= 0 and end >= self.size

    def has_slice_that_reads_all(self, count: int) -> bool:
        return any(map(self.reads_all, self.slices(count)))
