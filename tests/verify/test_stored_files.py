"""Files that ttport 0.1.0 wrote for ultraface-slim and P12 still open whole. eval's is cut to three boxes a side."""

import json

import numpy as np
from support.command_line import in_process
from support.paths import CHECKOUT

from ttport.common.precision import Plan
from ttport.probes.kit import results
from ttport.verify.evaluation.store import read_pair

STORED = CHECKOUT / "tests" / "stored" / "0.1.0"


def contents(path):
    return json.loads(path.read_text("utf-8"))


def test_a_plan_is_saved_again_unchanged(tmp_path):
    Plan.load(STORED / "precision.json").save(tmp_path / "again.json")
    assert contents(tmp_path / "again.json") == contents(STORED / "precision.json")


def test_a_plan_still_fits_its_port(face_weights):
    options = ("--weights", face_weights["ultraface-slim"], "--precision", STORED / "precision.json")
    assert "(26% of all-HiFi4)" in in_process("bench", "ultraface-slim", "--target=emulator", *options).stdout


def test_a_result_of_eval_has_every_box():
    stored, pair = contents(STORED / "eval.json"), read_pair(STORED / "eval.json")
    assert list(pair.size) == stored["size"]
    for side, found in (("port", pair.port), ("original", pair.original)):
        assert np.column_stack([found.boxes, found.scores, found.labels]).tolist() == stored[side]


def test_probe_results_keep_every_figure(tmp_path):
    stored = contents(STORED / "P12.json")
    results.load(STORED / "P12.json").save(tmp_path)
    again = contents(tmp_path / "P12.json")
    del stored["format"]
    assert {key: again[key] for key in stored} == stored
