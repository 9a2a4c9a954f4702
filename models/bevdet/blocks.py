"""AlignBEV and FPN_LSS on a TT device. Features are NHWC, with the ego's x along the columns and y along the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.feature_map import FeatureMap
from ttport.common.grid_sample import warp_affine
from ttport.common.resize import Resize2d
from ttport.common.scope import Scope
from ttport.common.tensors import Tensor, as_array, concat
from ttport.rules.errors import BadInputError

_PLANE = [0, 1, 3]  # the rows and columns of a pose without its z


@dataclass(frozen=True)
class AlignBEV:
    """Warps past bird's-eye-view features into the present frame. The defaults are those of the 128x128 map."""

    lower_bound: tuple[float, float] = (-51.2, -51.2)  # x and y of the first cell, in metres
    interval: tuple[float, float] = (0.8, 0.8)

    def transforms(self, pose: np.ndarray, past_poses: np.ndarray) -> np.ndarray:
        """``[frames, 2, 3]``, from present cells to past ones. float64, as world coordinates run to kilometres."""
        to_metres = np.diag([*self.interval, 1.0])
        to_metres[:2, 2] = self.lower_bound
        motions = np.linalg.solve(past_poses, pose[None])[:, _PLANE][:, :, _PLANE]
        return np.linalg.solve(to_metres[None], motions @ to_metres)[:, :2]

    def __call__(
        self, history: Tensor, pose: ArrayLike, past_poses: ArrayLike, valid: ArrayLike | None = None
    ) -> Tensor:
        """``history`` is ``[frames, H, W, C]``, and poses are ego-to-world ``[4, 4]`` and ``[frames, 4, 4]``.

        A slot that is not ``valid`` comes out as exact zeros, whatever its features and its pose hold.
        """
        pose, past_poses = (as_array(x).astype(np.float64) for x in (pose, past_poses))
        valid = np.ones(len(past_poses), bool) if valid is None else as_array(valid).astype(bool)
        if (pose.shape, past_poses.shape, valid.shape) != ((4, 4), (history.shape[0], 4, 4), (history.shape[0],)):
            raise BadInputError(f"needs a pose [4, 4], and a pose and a flag for each of {history.shape[0]} frames")
        past_poses = np.where(valid[:, None, None], past_poses, pose)
        if not (np.isfinite(pose).all() and np.isfinite(past_poses).all() and np.linalg.det(past_poses).all()):
            raise BadInputError("a pose is not finite, or has no inverse; mark empty slots with valid")
        return warp_affine(history, self.transforms(pose, past_poses), valid=valid)


class FPN_LSS:
    """The neck: the coarse level is enlarged and joined to the fine one, and the result is enlarged again."""

    def __init__(
        self,
        scope: Scope,
        scale_factor: int = 4,
        input_feature_index: tuple[int, int] = (0, 2),
        extra_upsample: int = 2,
    ) -> None:
        self.scope, self.levels = scope, input_feature_index
        self.up = Resize2d(scale_factor=scale_factor, mode="bilinear", align_corners=True)
        self.conv = [(scope / "conv" / n).conv(scope / "conv" / (n + 1), padding=1, relu=True) for n in (0, 3)]
        self.up2: list[Callable[[FeatureMap], FeatureMap]] = []
        if "up2" in scope:
            self.up2 = [
                Resize2d(scale_factor=extra_upsample, mode="bilinear", align_corners=True),
                (scope / "up2.1").conv(scope / "up2.2", padding=1, relu=True),
                (scope / "up2.4").conv(),
            ]

    def __call__(self, features: Sequence[FeatureMap]) -> FeatureMap:
        fine, coarse = (features[level] for level in self.levels)
        x = fine.holding(concat([fine.flat, self.up(coarse).flat], -1))
        layers: list[Callable[[FeatureMap], FeatureMap]] = [*self.conv, *self.up2]
        for layer in layers:
            x = layer(x)
        return self.scope.tap(x)
