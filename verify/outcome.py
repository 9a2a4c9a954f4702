"""The last word of a check, which claims no more than was checked."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """Add those of several checks up with ``+``."""

    failures: list[str] = field(default_factory=list)  # checked, and wrong
    gaps: list[str] = field(default_factory=list)  # needed for a pass, and not checked
    caveats: list[str] = field(default_factory=list)  # what a pass leaves open

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.failures + other.failures, self.gaps + other.gaps, self.caveats + other.caveats)

    @property
    def faults(self) -> list[str]:
        """All that stands in the way of a pass."""
        return self.failures + self.gaps

    @property
    def word(self) -> Literal["FAIL", "INCOMPLETE", "PASS"]:
        if self.failures:
            return "FAIL"
        return "INCOMPLETE" if self.gaps else "PASS"

    @property
    def exit_status(self) -> int:
        return 1 if self.faults else 0

    def __str__(self) -> str:
        if self.faults:
            return f"{self.word}: {'; '.join(self.faults)}"
        if self.caveats:
            return f"PASS, but {'; '.join(self.caveats)}"
        return "PASS"
