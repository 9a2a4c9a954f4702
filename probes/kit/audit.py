"""Do the recordings, the rules and the emulator still agree?"""

from collections.abc import Iterator

from ttport.probes.kit.emulation import NOT_MODELLED, REFUSED, emulate
from ttport.probes.kit.probe import Case, Probe
from ttport.probes.kit.results import Score, recordings
from ttport.probes.kit.verdicts import FAULTS
from ttport.rules.catalogue import RULES
from ttport.rules.platforms import Platform


def disagreement(case: Case, recorded: Score, platform: Platform) -> str | None:
    """How the emulator contradicts a recording. It may decline a case only if it did so when that was recorded."""
    if recorded.verdict == "not measured":
        return None
    emulated = emulate(case, platform)
    if not isinstance(emulated, str):
        wanted = recorded.emulator_digest if emulated.inexact else recorded.digest  # its bound is for those values
        return None if emulated.digest == wanted else f"other bits than the device, which was {recorded}"
    if emulated == NOT_MODELLED:
        return None if recorded.equal_to_emulator is None else "no longer modelled"
    fitting = ("refused",) if emulated == REFUSED else FAULTS
    return None if recorded.verdict in fitting else f"the emulator raises ({emulated}), but the device was {recorded}"


def problems(probe: Probe, platform: Platform) -> Iterator[str]:
    if platform not in probe.recorded_on:
        return
    recorded = recordings(platform)[probe.number].cases
    rules = [rule for rule in RULES if rule.probe == probe.number and rule.applies(platform)]
    for name in recorded.keys() - probe.cases.keys():
        yield f"{name}: recorded, but no longer a case"
    for name, case in probe.cases.items():
        if name not in recorded:
            yield f"{name}: not recorded"
        elif found := disagreement(case, recorded[name], platform):
            yield f"{name}: {found}"
        elif recorded[name].verdict in FAULTS and not any(rule.covers(name) for rule in rules):
            yield f"{name}: {recorded[name].verdict}, and no rule says so"
    for rule in rules:
        if rule.case not in recorded or recorded[rule.case].verdict not in (rule.verdict, "not measured"):
            yield f"{rule.case}: does not show the rule {rule.id}"
