"""A hunt: programs on a device and on its models, and each finding shrunk to a script."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ttport.probes.hunt import programs
from ttport.probes.hunt.programs import Program
from ttport.probes.hunt.verdicts import Finding, Trial, agreement
from ttport.probes.kit import bug_report, campaign, runner
from ttport.probes.kit.probe import Case, Probe
from ttport.probes.kit.results import score
from ttport.probes.kit.runner import Raw
from ttport.probes.kit.verdicts import FAULTS
from ttport.rules.catalogue import RULES
from ttport.rules.errors import TTPortError
from ttport.targets import Emulator, Target
from ttport.targets.shadow import Shadow


def probe_of(found: Iterable[Program]) -> Probe:
    probe = Probe("hunt", "Random programs", "Each is near its reference, and has the emulator's bits.")
    probe.is_generated = True
    probe.case(*found, tolerance=programs.TOLERANCE)(programs.run)
    return probe


def _program(case: Case) -> Program:
    (program,) = case.arguments
    assert isinstance(program, Program)
    return program


@dataclass(frozen=True)
class Hunt:
    device: Target
    folder: Path  # its raw outputs stay there, so that a longer hunt takes up a shorter one
    patience: float = runner.DEFAULT_PATIENCE

    @functools.cached_property
    def models(self) -> list[Target]:
        """The other targets that claim to have the device's bits."""
        models: list[Target] = [Emulator(self.device.platform)]
        if self.device.runs_real_ttnn and not isinstance(self.device, Shadow):
            models.insert(0, Shadow(self.device.platform))
        return models

    def run(self, seeds: Iterable[int], on_case: Callable[[str], None] = lambda _: None) -> list[Trial]:
        if not self.device.has_values:
            raise TTPortError(f"a hunt compares values, and {self.device.name} has none")
        probe = probe_of(map(programs.drawn, seeds))
        campaign.run([probe], self.device, self.folder, patience=self.patience, keep_outputs=True, on_case=on_case)
        return list(self._trials(probe, self.models))

    def shrunk(self, program: Program, finding: Finding) -> Program:
        models = [model for model in self.models if model.name == finding.target]

        def showing_it(candidates: Sequence[Program]) -> Iterator[Program]:
            trials = self._trials(probe_of(candidates), models)
            return (trial.program for trial in trials if finding in trial.findings)

        return programs.shrunk(program, showing_it)

    def write_script(self, program: Program, finding: Finding) -> Path:
        """It holds the device against the reference or, where a model differs, against that."""
        (case,) = probe_of([program]).cases.values()
        model = next((model for model in self.models if model.name == finding.target), None)
        measured = self._raw(case, model).measurement if model else None
        predicted = measured.values if measured else None
        return bug_report.write(case, self.device, self.folder, self.patience, predicted)

    def _trials(self, probe: Probe, models: Sequence[Target]) -> Iterator[Trial]:
        """The device, which is the slow one, runs only as far as trials are asked for."""
        for model in models:
            list(runner.measure([probe], model, campaign.outputs_in(self.folder, model), self.patience))
        for case in runner.measure([probe], self.device, campaign.outputs_in(self.folder, self.device), self.patience):
            raw = self._raw(case, self.device)
            scored = score(case, raw, self.device)
            is_wrong = scored.verdict in FAULTS
            agreements = {model.name: agreement(raw, self._raw(case, model), is_wrong) for model in models}
            findings = [Finding(name, found) for name, found in agreements.items() if found == "differs in silence"]
            if is_wrong and not _is_known(scored.emulator):
                findings.append(Finding(self.device.name, scored.verdict))
            yield Trial(_program(case), agreements, findings)

    def _raw(self, case: Case, target: Target) -> Raw:
        return runner.read(runner.raw_path(campaign.outputs_in(self.folder, target), case))


def _is_known(raised: str | None) -> bool:
    return any(rule.id == raised for rule in RULES)
