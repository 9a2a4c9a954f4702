"""The emulator, the rules and the generated pages, against what real ttnn did on the simulator."""

import dataclasses

import pytest

from ttport.probes.kit import audit, report
from ttport.probes.kit.probe import built_in
from ttport.probes.kit.results import recordings
from ttport.rules.catalogue import RULES
from ttport.rules.platforms import PLATFORMS

PROBES = built_in()


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
@pytest.mark.parametrize("number", PROBES)
def test_emulator_and_rules_agree_with_the_recording(number, platform):
    assert list(audit.problems(PROBES[number], platform)) == []


def test_one_wrong_bit_or_a_lost_refusal_is_noticed():
    platform, case = PLATFORMS[0], PROBES["P5"].cases["fidelity[HiFi4]"]
    cases = recordings(platform)["P5"].cases
    assert "other bits" in audit.disagreement(case, cases["fidelity[HiFi3]"], platform)
    refused = dataclasses.replace(cases[case.name], verdict="refused", digest=None)
    assert audit.disagreement(case, refused, platform)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_rule_is_shown_and_says_what_the_emulator_does(rule):
    platforms = [platform for platform in PROBES[rule.probe].recorded_on if rule.applies(platform)]
    scores = [recordings(platform)[rule.probe].cases[rule.case] for platform in platforms]
    shown = [score for score in scores if score.verdict == rule.verdict]
    assert shown
    for score in (score for score in shown if score.digest):
        raised = {"raises": rule.id, "refuses too": "refused", "does not model the op": "not modelled"}
        assert (score.emulator, bool(score.emulator_digest)) == (
            raised.get(rule.in_emulator),
            rule.in_emulator == "warns",
        )


def test_generated_pages_are_current():
    assert report.stale_pages() == []
