"""ttport eval: COCO files as people have them, resuming, and a Dask cluster that loses a worker."""

import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.command_line import in_process

from ttport.common.detections import Detections
from ttport.common.images import sample_photo
from ttport.models.run import Job
from ttport.rules.errors import BadInputError
from ttport.targets import resolve
from ttport.verify.evaluation.average_precision import average_precisions
from ttport.verify.evaluation.coco import DataSet
from ttport.verify.evaluation.run import detect_all

LABELS = {1: "cat", 2: "traffic light"}


def clean():
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 100, "height": 80} for n in (1, 2, 3)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "traffic light"}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 10, 10], "area": 100, "iscrowd": 0},
            {"id": 2, "image_id": 2, "category_id": 2, "bbox": [5, 5, 40, 50], "area": 2000, "iscrowd": 0},
        ],
    }


def saved(tmp_path, stored, encoding="utf-8"):
    (path := tmp_path / "coco.json").write_bytes(json.dumps(stored, indent=1).replace("\n", "\r\n").encode(encoding))
    return path


def test_a_file_as_people_have_it_reads_as_the_clean_one(tmp_path):
    expected, stored = DataSet.read(saved(tmp_path, clean()), LABELS), clean()
    stored["categories"] = [{"id": "7", "name": "Traffic_Light"}, {"id": 0, "name": "Cat"}]
    for image in stored["images"]:
        image["id"] = f"photo-{image['id']}"
    for given, category in zip(stored["annotations"], ("0", 7.0), strict=True):
        given.update(id="same", image_id=f"photo-{given['image_id']}", category_id=category)
        del given["area"], given["iscrowd"]
    assert DataSet.read(saved(tmp_path, stored, "utf-8-sig"), LABELS) == expected
    assert [len(photo.annotations) for photo in expected.photos] == [1, 1, 0]
    assert DataSet.read(saved(tmp_path, clean()), {5: "cat"}).unknown == ["traffic light"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s.pop("images"), "'images' is missing"),
        (lambda s: s["images"][1].update(id=1), "two images have one id"),
        (lambda s: s["annotations"][1].update(image_id=9), "annotation 2 is for image 9"),
        (lambda s: s["annotations"][0].update(bbox=[0, 0, -1, 5]), "annotation 1 has the bbox"),
        (lambda s: s["annotations"][1].update(bbox=[0, None, 1, 5]), "annotation 2 has the bbox"),
        (lambda s: [c.update(name="dog") for c in s["categories"]], "no category has a name of the model's"),
        (lambda s: [a.update(bbox=[0.1, 0.2, 0.5, 0.5]) for a in s["annotations"]], "lies in 0..1"),
        (lambda s: s.update(annotations=[{**s["annotations"][0], "bbox": [50, 40, 90, 70]}] * 3), "x1, y1, x2, y2"),
        (lambda s: s.update(annotations=None), "not in COCO's format"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, damage, message):
    damage(stored := clean())
    with pytest.raises(BadInputError, match=f"coco.json.*{message}"):
        DataSet.read(saved(tmp_path, stored), LABELS)


@pytest.mark.parametrize(
    ("file", "name", "images"),
    [
        ("coco.json", "images/{}.jpg", None),
        ("coco.json", "images\\{}.jpg", "images"),
        ("coco.json", "/another/machine/{}.jpg", "images"),
        ("coco.json", "C:\\data\\images\\{}.jpg", None),
        ("coco.json", "ROOT/old/{}.jpg", "images"),
        ("elsewhere/coco.json", "ROOT/images/{}.jpg", None),
        ("annotations/instances_train.json", "{}.jpg", None),
    ],
)
def test_photos_are_found_as_tools_name_them(file, name, images, tmp_path):
    stored = clean()
    for folder in ("images", "old", "elsewhere", "annotations"):
        (tmp_path / folder).mkdir()
    for image in stored["images"]:
        image["file_name"] = name.format(image["id"]).replace("ROOT", str(tmp_path))
        for folder in ("images", "old"):
            (tmp_path / folder / f"{image['id']}.jpg").touch()
    (tmp_path / file).write_text(json.dumps(stored))
    found = DataSet.read(tmp_path / file, LABELS, images and tmp_path / images)
    assert [photo.path for photo in found.photos] == [tmp_path / "images" / f"{n}.jpg" for n in (1, 2, 3)]


def test_a_missing_photo_never_gets_its_namesake(tmp_path):
    stored = clean()
    for image, name in zip(stored["images"], ("a/1.jpg", "b/1.jpg", "1.jpg"), strict=True):
        image["file_name"] = name
    (tmp_path / "1.jpg").touch()
    found = DataSet.read(saved(tmp_path, stored), LABELS)
    assert [photo.path.exists() for photo in found.photos] == [False, False, True]


def test_map_is_pycocotools(data, rng):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    path = data / "coco" / "instances.json"
    stored = json.loads(path.read_text())
    dataset, found, rows = DataSet.read(path, {c["id"]: c["name"] for c in stored["categories"]}), [], []
    for photo, image in zip(dataset.photos, stored["images"], strict=True):
        boxes = np.array([a["bbox"] for a in photo.annotations]).reshape(-1, 4)
        boxes, scores = boxes * rng.uniform(0.93, 1.07, boxes.shape), rng.random(len(boxes))
        labels = np.array([a["category_id"] for a in photo.annotations], int)
        found.append(Detections(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scores, labels))
        rows += [[image["id"], *box, score, label] for box, score, label in zip(boxes, scores, labels, strict=True)]
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth := COCO(path), truth.loadRes(np.array(rows)), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    ours = average_precisions(dataset.photos, dataset.labels, found)
    np.testing.assert_allclose(list(ours.values()), 100 * scorer.stats[:6], atol=1e-6)
    assert average_precisions(dataset.photos, dataset.labels, [x[:0] for x in found])["mAP"] == 0


@pytest.fixture
def faces(tmp_path, photos, face_weights):
    for number, photo in enumerate([sample_photo(), *photos[:11]]):
        shutil.copy(photo, tmp_path / f"{number}.jpg")
    stored = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(12)],
        "categories": [{"id": 3, "name": "face"}],
        "annotations": [{"image_id": 0, "category_id": 3, "bbox": [170, 115, 185, 220]}],
    }
    return "ultraface-slim", saved(tmp_path, stored), "--weights", face_weights["ultraface-slim"], "--target=emulator"


def test_a_killed_run_resumes_and_a_bad_photo_loses_nothing(faces, tmp_path):
    arguments, kept = ["eval", *map(str, faces), f"--out={tmp_path / 'kept'}"], tmp_path / "kept"
    with subprocess.Popen([sys.executable, "-m", "ttport.cli", *arguments], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and len(list(kept.glob("*/*.json"))) < 2:
            time.sleep(0.02)
        first.kill()
    before = {path: path.stat().st_mtime_ns for path in kept.glob("*/*.json")}
    assert 2 <= len(before) < 11
    (tmp_path / "11.jpg").write_text("not a photo")
    again = in_process(*arguments)
    assert (again.exit_code, "11 of 12 photos" in again.stdout, "11.jpg is not an image" in again.stderr) == (
        1,
        True,
        True,
    )
    assert all(path.stat().st_mtime_ns == written for path, written in before.items())
    port, original = map(float, next(line for line in again.stdout.splitlines() if "AP50" in line).split()[1:3])
    assert port == original == 100


def test_a_cluster_that_loses_a_worker_gives_the_same_results(faces, tmp_path):
    import distributed

    job, photos = Job(faces[0], faces[3]), [tmp_path / f"{n}.jpg" for n in range(8)]
    given, spread = (job, job.load(), resolve("emulator"), photos), {}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victim = cluster.workers[0].pid
        for photo, pair in detect_all(*given, tmp_path / "spread", cluster.scheduler_address):
            if not spread:
                os.kill(victim, signal.SIGKILL)
            spread[photo] = pair
    for photo, pair in detect_all(*given, tmp_path / "here"):
        np.testing.assert_equal(vars(spread.pop(photo).port), vars(pair.port))
    assert not spread


@pytest.mark.slow
def test_detrs_map_is_within_0_3_points(data, tmp_path):
    table = in_process("eval", "detr", data / "coco" / "instances.json", "--out", tmp_path).stdout
    print(table)
    assert abs(float(next(line for line in table.splitlines() if line.startswith("mAP")).split()[3])) <= 0.3
