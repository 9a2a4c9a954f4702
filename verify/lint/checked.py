"""What a run on the mock device showed, and whether that is a pass."""

from collections import Counter
from dataclasses import dataclass, field

from ttport.verify.costs.device_counts import Counts
from ttport.verify.lint.broken_rules import Breach, serious
from ttport.verify.lint.stops import Stop
from ttport.verify.outcome import Outcome


@dataclass
class Checked:
    counts: Counts = field(default_factory=Counts)
    breaches: Counter[Breach] = field(default_factory=Counter)
    stop: Stop | None = None
    tests_left_out: list[str] = field(default_factory=list)
    needs_one_trace: bool = False
    is_dry: bool = False

    @property
    def was_refused(self) -> bool:
        return self.stop is not None and self.stop.kind == "refused"

    @property
    def has_counts(self) -> bool:
        return self.counts.op_count > 0 and not self.was_refused

    @property
    def outcome(self) -> Outcome:
        found = Outcome(failures=serious(self.breaches))
        if self.was_refused:
            return Outcome(failures=["ttnn refused an op"]) + found
        if self.stop and self.stop.kind == "stopped":
            return found + Outcome(gaps=["it stopped early, so no later op was checked"])
        if self.stop:
            found.caveats.append("only up to its exit")
        if self.tests_left_out:
            found.gaps.append(f"{self.tests_left_out[0]} was not called; run tests with pytest --tt-target mock")
        if self.counts.refused_ops:
            found.gaps.append(f"ttnn refused {self.counts.refused_ops[0]}, and the error was caught")
        elif not self.counts.op_count:
            found.gaps.append("no op ran on the device")
        if self.needs_one_trace and self.counts.round_trips:
            found.caveats.append("each frame has transfers, so it cannot be traced")
        if self.is_dry:
            found.caveats.append("no kernel was built")
        return found
