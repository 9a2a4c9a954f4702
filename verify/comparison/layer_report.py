"""Each layer's error against the original, and which layer is at fault."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ttport.verify.outcome import Outcome
from ttport.verify.replay.differences import Replay


class LayerError(NamedTuple):
    """Relative RMS errors against the original; infinite where the values are not finite."""

    name: str
    carried: float  # with the errors of all earlier layers
    own: float  # with the original's outputs in place of theirs


@dataclass(frozen=True)
class LayerReport:
    layers: list[LayerError]
    limit: float
    unmatched: list[str]  # layers that the original has no output for; their errors count towards the next layer
    replay: Replay | None = None
    misfits: list[str] = field(default_factory=list)  # calls of a module that gives nothing of their size

    @property
    def first(self) -> LayerError | None:
        """The first layer whose own error is over the limit."""
        return next((layer for layer in self.layers if layer.own > self.limit), None)

    @property
    def worst(self) -> LayerError:
        return max(self.layers, key=lambda layer: layer.own)

    @property
    def outcome(self) -> Outcome:
        found = Outcome()
        if self.first:
            found.failures.append(f"{self.first.name}: its own error is over {self.limit:.1%}")
        if self.misfits:
            found.gaps.append(f"the original's module has no output that fits {', '.join(self.misfits)}")
        if self.unmatched:
            found.caveats.append(f"the original lacks {len(self.unmatched)} of the port's layers")
        if self.replay:
            found += self.replay.outcome
        return found

    @property
    def faults(self) -> list[str]:
        return self.outcome.faults

    def summary(self) -> list[str]:
        first = f"{self.first.name} ({self.first.own:.2%})" if self.first else "none"
        lines = [
            f"First layer over {self.limit:.1%}: {first}",
            f"Worst layer: {self.worst.name} ({self.worst.own:.2%})",
        ]
        if self.unmatched:
            lines.append(f"Not in the original: {', '.join(self.unmatched)}")
        if self.replay:
            lines.append(str(self.replay))
        return lines
