"""P12: box arithmetic and NMS."""

import numpy as np

from ttport.common.kinds import Ttnn
from ttport.common.tensors import Tensor
from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references

probe = Probe("P12", "Box arithmetic and NMS", "Pixel coordinates survive the ops that NMS is built from.")


def clustered_boxes(t: Rig, count: int) -> np.ndarray:
    centres, sizes = 3000 + t.uniform(count, 2, high=100), 20 + t.uniform(count, 2, high=40)
    return t.rounded(np.hstack([centres - sizes / 2, centres + sizes / 2]), "float32")


def overlaps(t: Rig, boxes: np.ndarray, dtype: str) -> Tensor:
    ttnn: Ttnn = t.ttnn
    rows, columns = ([t.up(boxes[:, i].reshape(shape), dtype) for i in range(4)] for shape in ((-1, 1), (1, -1)))
    width, height = (
        ttnn.maximum(ttnn.minimum(rows[i + 2], columns[i + 2]) - ttnn.maximum(rows[i], columns[i]), 0.0) for i in (0, 1)
    )
    row_areas, column_areas = ((b[2] - b[0]) * (b[3] - b[1]) for b in (rows, columns))
    return ttnn.divide(width * height, row_areas + column_areas - width * height)


@probe.case("bfloat16", "float32", tolerance=1e-5)
def iou(t: Rig, dtype: str) -> Outcome:
    boxes = clustered_boxes(t, 50)
    return overlaps(t, boxes, dtype), references.box_iou(boxes)


@probe.case("HiFi4+fp32", tolerance=1e-6)
def select_by_matmul(t: Rig, mode: str) -> Outcome:
    """Picking rows with a one-hot matrix, a common stand-in for gather."""
    boxes, picks = clustered_boxes(t, 50), np.eye(50)[t.random.permutation(50)]
    result = t.ttnn.matmul(t.up(picks, "float32"), t.up(boxes, "float32"), compute_kernel_config=t.config(mode))
    return result, picks @ boxes


@probe.case(["clustered", 8], ["chain", 8], tolerance=0)
def suppression_rounds(t: Rig, scene: str, rounds: int) -> Outcome:
    """``keep = (keep @ M == 0)``, where M says which better box overlaps which worse one."""
    beats = np.triu(references.box_iou(clustered_boxes(t, 100)) > 0.3, 1) if scene == "clustered" else np.eye(100, k=1)
    matrix, keep, greedy = t.up(beats), t.up(np.ones((1, 100))), np.ones((1, 100))
    for _ in range(rounds):
        keep = t.ttnn.eq(t.ttnn.matmul(keep, matrix), 0.0)
    for box in range(100):
        greedy[0, box] = greedy[0] @ beats[:, box] == 0
    return keep, greedy


if __name__ == "__main__":
    probe.main()
