"""``ttport tune`` writes a plan only where other photos can vouch for it."""

import re
import shutil

import numpy as np
import pytest
from scipy import stats
from support.command_line import in_process
from support.paths import PLANTED

from ttport.common.precision import Plan
from ttport.rules.errors import BadInputError, TTPortError
from ttport.verify import Agreement, Verdict
from ttport.verify.tuning.confirmation import RISK, ample_detections, fewest_detections
from ttport.verify.tuning.evidence import Evidence, Kept


def test_a_plan_is_cheaper_passes_verify_and_comes_with_its_count_and_bounds(photos, tmp_path):
    plan = tmp_path / "plan.json"
    tuned = in_process("tune", PLANTED, *photos[:9], "--stages=3", "--board=n150", "--out", plan).stdout
    share, before = map(float, re.search(r"([\d.]+)% of all-HiFi4, from ([\d.]+)%", tuned).groups())
    assert share < before
    assert float(re.search(r"estimated time: ([\d.]+)%", tuned)[1]) < 100
    assert "n150" in tuned
    assert "on 6 other photos: 240 matched, of 240 found and 240 expected" in tuned
    assert f"by that count alone: at least {RISK ** (1 / 240):.1%}" in tuned
    assert "attention" not in Plan.load(plan).layers  # it does work, but asks for no precision
    options = ("--target=emulator", "--board=n150", "--precision", plan)
    assert in_process("verify", PLANTED, *photos[:9], *options).exit_code == 0
    assert f"({share:.0f}% of all-HiFi4)" in in_process("bench", PLANTED, *options).stdout


def test_too_few_detections_give_no_plan(photos, tmp_path):
    with pytest.raises(BadInputError, match=r"that takes 200, and the original finds 120 in the 3 photos"):
        in_process("tune", PLANTED, *photos[:4], "--agreement=0.995", "--out", tmp_path / "plan.json")
    assert not list(tmp_path.iterdir())


def test_copies_of_a_searched_photo_confirm_nothing(photos, tmp_path):
    copies = [shutil.copy(photos[0], tmp_path / f"{number}.jpg") for number in range(6)]
    with pytest.raises(BadInputError, match="finds 0 in the 0 photos"):
        in_process("tune", PLANTED, *copies, "--out", tmp_path / "plan.json")


def test_a_port_that_verify_fails_gets_no_plan(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("PLANTED", "transposed")
    with pytest.raises(TTPortError, match=r"(?s)no plan holds.*verify would fail it \(rows"):
        in_process("tune", PLANTED, *photos[:6], "--stages=1", "--out", tmp_path / "plan.json")
    assert not list(tmp_path.iterdir())


def test_the_bound_by_count_is_the_exact_binomial_one():
    def lowest(matched, count):
        return Evidence(Verdict(detections=Agreement(count, count, matched))).lowest_share(RISK)

    assert lowest(12, 13) == pytest.approx(stats.binomtest(12, 13, alternative="greater").proportion_ci(1 - RISK).low)
    ample = ample_detections(0.98)
    assert lowest(ample - 1, ample - 1) < 0.98 <= lowest(ample, ample)
    assert fewest_detections(0.98) == 50


def test_the_bound_over_photos_covers_the_true_share(rng):
    bounds = []
    for _ in range(400):
        counts = rng.integers(1, 30, 32)
        matched = counts * (1 - rng.uniform(0, 0.04, 32))
        bounds.append(Evidence(nearby=[*map(Kept, matched, counts)]).lowest_nearby_share(RISK))
    assert np.mean(np.array(bounds) > 0.98) < 0.05
    assert np.median(bounds) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1])
def test_ultrafaces_plan_holds_on_all_the_photos(seed, photos, face_weights, tmp_path):
    given = ("ultraface-rfb", *photos, "--weights", face_weights["ultraface-rfb"])
    tuned = in_process("tune", *given, "--seed", seed, "--out", plan := tmp_path / "plan.json").stdout
    assert float(re.search(r"estimated time: ([\d.]+)%", tuned)[1]) < 100
    verified = in_process("verify", *given, "--target=emulator", "--precision", plan)
    assert verified.exit_code == 0
    assert float(re.search(r"expected \(([\d.]+)%\)", verified.stdout)[1]) >= 98
