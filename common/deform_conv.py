"""C24: modulated deformable convolution (DCNv2), as one ``grid_sample`` of every tap and one matmul over them."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from ttport.common.conv import dense
from ttport.common.feature_map import FeatureMap
from ttport.common.grid_sample import grid_sample, pad_channels, pixel_to_grid
from ttport.common.linear import Linear, matmul
from ttport.common.precision import ACCURATE, FLOAT32, Precision
from ttport.common.tensors import Device, Tensor, api, as_array, cast, row_major, tiled, upload
from ttport.common.window import Pair, Sizes, Window
from ttport.rules.errors import BadInputError

_TRUNCATION_GROWTH = 1 + 2**-8 * 0.72  # grid_sample cuts its weights to bfloat16, which shrinks every sample


class DeformConv2d:
    """As ``torchvision.ops.deform_conv2d``, from its weight ``[out, in / groups, height, width]``."""

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        offset_groups: int = 1,
        relu: bool = False,
        precision: Precision = ACCURATE,
    ) -> None:
        weight = as_array(weight)
        outputs, inputs, *kernel = weight.shape
        self.device, self.offset_groups = device, int(offset_groups)
        self.in_channels = inputs * int(groups)
        self.window = Window.of(kernel, stride, padding, dilation)
        self.taps = kernel[0] * kernel[1]
        if self.in_channels % offset_groups:
            raise BadInputError(f"{self.in_channels} channels do not split into {offset_groups} offset groups")
        by_tap = pad_channels(dense(weight, groups).reshape(outputs, offset_groups, -1, self.taps).swapaxes(2, 3))
        matrix = by_tap.reshape(outputs, -1) * np.float32(_TRUNCATION_GROWTH)
        self.project = Linear(device, matrix, bias, relu=relu, precision=precision)
        self.spread = upload(np.eye(offset_groups * self.taps).repeat(by_tap.shape[-1], 1), device)  # tap to channels
        self._constants = functools.cache(self._upload_constants)  # a trace may read any of them, so none is dropped

    def _upload_constants(self, batch: int, size: Pair, out_size: Pair) -> tuple[Tensor, Tensor]:
        """What turns (row, column) offsets into a grid: the size of a pixel, and where each tap lies without one."""
        window = self.window
        corners, taps = (np.indices(shape).reshape(2, -1).T for shape in (out_size, window.kernel))
        first_taps = corners * window.stride - (window.rows.before, window.columns.before)
        pixels = first_taps[:, None] + taps * window.dilation
        resting = np.stack([pixel_to_grid(pixels[..., axis], size[axis]) for axis in (0, 1)], -1)
        resting = np.tile(resting.reshape(len(corners), -1), (1, 1, batch, self.offset_groups))
        steps = np.tile(2 / np.array(size), (1, 1, 1, self.offset_groups * self.taps))
        return upload(steps, self.device, "float32"), upload(resting, self.device, "float32")

    def __call__(self, x: FeatureMap, offset: FeatureMap, mask: FeatureMap | None = None) -> FeatureMap:
        """``offset`` has a (row, column) pair of channels for each offset group and tap, and ``mask`` one channel.

        ``x`` is sampled in bfloat16. Offsets should be float32: bfloat16 holds 20 pixels to the nearest eighth.
        """
        ttnn, groups, size = api(x.stored), self.offset_groups, self.window.output_size(x)
        for name, given, shape in (
            ("input", x, (*x[1:], self.in_channels)),
            ("offset", offset, (x.batch, *size, 2 * groups * self.taps)),
            ("mask", mask, (x.batch, *size, groups * self.taps)),
        ):
            if given is not None and (found := (*given[1:], given.channels)) != shape:
                raise BadInputError(f"the {name} must be NHWC {shape}, not {found}")

        steps, resting = self._constants(x.batch, (x.height, x.width), size)
        grid = row_major(cast(tiled(offset.flat), "float32") * steps + resting)
        if groups > 1:
            grid = ttnn.permute(ttnn.reshape(grid, (x.batch, -1, groups, 2 * self.taps)), (0, 2, 1, 3))
        # Transposed images take (row, column) pairs as their (x, y).
        pixels = row_major(cast(tiled(x.flat), "bfloat16") if x.stored.dtype == ttnn.float32 else x.flat)
        images = ttnn.permute(ttnn.reshape(pixels, (*x[1:], groups, -1)), (0, 3, 2, 1, 4))
        samples = grid_sample(
            pad_channels(ttnn.reshape(images, (x.batch * groups, x.width, x.height, -1))),
            ttnn.reshape(grid, (x.batch * groups, *size, -1)),
            batch_output_channels=True,
            compute_kernel_config=ACCURATE.compute_config(ttnn),
        )
        if groups > 1:
            samples = ttnn.permute(ttnn.reshape(samples, (x.batch, groups, size[0] * size[1], -1)), (0, 2, 1, 3))
        patches = tiled(ttnn.reshape(samples, (1, 1, x.batch * size[0] * size[1], -1)))
        if mask is not None:
            patches = cast(patches, "float32") * matmul(mask.flat, self.spread, precision=FLOAT32)
        return FeatureMap(self.project(patches), x.batch, *size)
