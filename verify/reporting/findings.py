"""All that ``ttport verify`` finds out about a port, gathered into one outcome."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ttport.emulator as emulator
from ttport.common.ttnn_source import unused_script_path
from ttport.emulator.events import collecting_inexact
from ttport.models.run import Job, Report, silent
from ttport.rules.errors import TTPortError
from ttport.targets import Target
from ttport.verify.comparison.layer_report import LayerReport
from ttport.verify.comparison.layers import verify_layers
from ttport.verify.comparison.photos import verify_photos
from ttport.verify.comparison.verdict import Verdict
from ttport.verify.kept_products import reusing_products
from ttport.verify.lint.broken_rules import Breach, described, serious, watching_rules
from ttport.verify.lint.port import check_port
from ttport.verify.outcome import Outcome

_REPRODUCER = Path("differing_op.py")


@dataclass
class Findings:
    verdicts: dict[Path, Verdict] = field(default_factory=dict)
    unread: int = 0
    layers: LayerReport | None = None
    breaches: Counter[Breach] = field(default_factory=Counter)
    saw_every_call: bool = True  # for the rules
    inexact: list[str] = field(default_factory=list)
    wants_stages: bool = False

    @property
    def total(self) -> Verdict:
        return sum(self.verdicts.values(), Verdict())

    @property
    def outcome(self) -> Outcome:
        found = Outcome(caveats=serious(self.breaches))
        if not self.saw_every_call:
            found.caveats.append("the rules were checked in part only; ttport check shows why")
        if self.verdicts:
            total = self.total
            found += total.outcome
            if self.wants_stages and not total.stages_compared:
                found.gaps.append("no stage was compared: mark some with scope.tap, under the original's names")
        if self.layers:
            found += self.layers.outcome
        if self.unread:
            found.failures.append(f"{self.unread} of {self.unread + len(self.verdicts)} photos could not be read")
        return found

    @property
    def notes(self) -> list[str]:
        by_layer = self.layers.summary() if self.layers else []
        return by_layer + [f"Note: {warning}" for warning in self.inexact] + described(self.breaches)


def examine(
    job: Job,
    target: Target,
    photos: Sequence[Path],
    *,
    against_emulator: bool = False,
    threshold: float | None = None,
    by_layer: bool = False,
    report: Report = silent,
    on_photo: Callable[[Path, Verdict | TTPortError], None] = lambda *_: None,
) -> Findings:
    """Layers are compared on the first readable photo. A real target's broken rules are found on the mock device."""
    found = Findings(wants_stages=job.stages is True)
    # The layers' runs repeat the photo's, and the user's next try repeats all that they did not change.
    reuse = reusing_products(keep_new=len(photos) == 1) if by_layer else contextlib.nullcontext()
    with collecting_inexact() as inexact, reuse:
        with watching_rules(emulator) as breaches:
            verdicts = verify_photos(job, target, photos, against_emulator, threshold, report)
            for photo, verdict in zip(photos, verdicts, strict=True):
                on_photo(photo, verdict)
                if isinstance(verdict, TTPortError):
                    found.unread += 1
                else:
                    found.verdicts[photo] = verdict
        found.breaches = breaches
        first = next(iter(found.verdicts), None)
        if first and target.runs_real_ttnn and not against_emulator:
            report("checking the rules")
            checked = check_port(job, target.platform, first, report)
            found.breaches = checked.breaches
            found.saw_every_call = checked.stop is None
        if first and by_layer:
            script = unused_script_path(_REPRODUCER)
            found.layers = verify_layers(job, target, first, script, report)
    found.inexact = list(dict.fromkeys(map(str, inexact)))
    return found
