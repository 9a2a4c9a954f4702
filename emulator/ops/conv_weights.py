"""A convolution's weights and bias as the device keeps them. Grouped weights are expanded with zeros."""

import math

import numpy as np

from ttport.emulator.chip.formats import DataType
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.choices import ttnn_choices
from ttport.emulator.configs import Layout
from ttport.emulator.device import Device
from ttport.emulator.guards import require, require_modelled
from ttport.emulator.ops.transfer import converted, from_torch
from ttport.emulator.plans.conv_folding import folded_image
from ttport.emulator.plans.conv_sharding import Order, Problem
from ttport.emulator.tensor import Opaque, Tensor, whole_tiles


class PreparedWeights(Opaque):
    """The matrix that conv2d returns for later calls, whose rows are in one order of summing."""

    order: Order
    folded: tuple[int, ...]
    source: Tensor | None = None  # kept on shadow, where the call itself tells the order


def is_prepared(parameter: Tensor) -> bool:
    """ttnn reads a row-major one back from the device, and prepares it as it does one from the host."""
    return parameter.device() is not None and parameter.is_tiled


def prepared_weights(weight: Tensor, problem: Problem, order: Order, device: Device) -> PreparedWeights:
    if is_prepared(weight):
        require_modelled(
            isinstance(weight, PreparedWeights), "conv2d with tiled device weights that it did not prepare"
        )
        assert isinstance(weight, PreparedWeights)
        if (weight.order, weight.folded) != (order, problem.folded) and weight.source is not None:
            again = prepared_weights(weight.source, problem, order, device)
            weight.shape, weight.order, weight.folded = again.shape, order, problem.folded
            weight.take(again)
        fits = (weight.order, weight.folded) == (order, problem.folded)
        require_modelled(fits, "conv2d with weights that were prepared for another sharding")
        return weight
    dense = _dense(weight, problem, order.channels)
    rows, columns = problem.window.kernel
    starts = order.blocks(np.arange(rows * columns).reshape(rows, columns)).ravel()
    starts = np.where(starts < 0, -GROUP, starts)  # the zeros at the end
    data = dense[(starts[:, None] + np.arange(GROUP)).ravel()]
    dtype, shape = problem.dtypes.weights, (1, 1, len(data), problem.out_channels)
    result = PreparedWeights.of(converted(data, dtype), shape, dtype, Layout.TILE, device)
    result.order, result.folded = order, problem.folded
    if ttnn_choices():
        result.source = weight
    return result


def _dense(weight: Tensor, problem: Problem, channels: int) -> np.ndarray:
    """A row for each tap and input channel, and then a group of zero rows."""
    filters = _ungrouped(weight, problem)
    if problem.folded != (1, 1):
        to_whole_strides = [(0, -size % step) for size, step in zip(filters.shape[1:3], problem.folded, strict=True)]
        filters = folded_image(np.pad(filters, [(0, 0), *to_whole_strides, (0, 0)]), problem.folded)
    outputs, *kernel, inputs = filters.shape
    require_modelled(tuple(kernel) == problem.window.kernel, f"conv2d with weights {weight.shape} of another kernel")
    taps = math.prod(kernel)
    dense = np.zeros((taps * channels + GROUP, whole_tiles(outputs)), np.float32)
    by_tap = dense[:-GROUP].reshape(taps, channels, -1)
    by_tap[:, :inputs, :outputs] = filters.reshape(outputs, taps, inputs).transpose(1, 2, 0)
    return dense


def _ungrouped(weight: Tensor, problem: Problem) -> np.ndarray:
    """``[outputs, kernel height, kernel width, inputs]``, with zeros between the groups."""
    groups, outputs = problem.groups, problem.out_channels
    inputs = problem.in_channels // math.prod(problem.folded) // groups
    require(not weight.is_tiled, "host weights need ROW_MAJOR_LAYOUT")
    if groups == 1 and weight.shape.rank == 4 and problem.folded == (1, 1):
        what = f"conv2d of {inputs} channels with weights for {weight.shape[1]}"
        require_modelled(weight.shape[1] > inputs or whole_tiles(weight.shape[1]) == whole_tiles(inputs), what)
        inputs = min(inputs, weight.shape[1])  # ttnn fills the other channels with zeros
    fits = weight.shape.rank == 4 and weight.shape[:2] == (outputs, inputs)
    require(fits, f"the weights {weight.shape} do not fit the arguments")
    filters = weight.values.transpose(0, 2, 3, 1)
    if groups == 1:
        return filters
    dense = np.zeros((*filters.shape[:-1], groups * inputs), np.float32)
    for group, (source, target) in enumerate(zip(np.split(filters, groups), np.split(dense, groups), strict=True)):
        target[..., group * inputs : (group + 1) * inputs] = source
    return dense


def prepared_bias(bias: Tensor, dtype: DataType, channels: int, device: Device) -> Tensor:
    if is_prepared(bias):
        return bias
    require(not bias.is_tiled, "a host bias needs ROW_MAJOR_LAYOUT")
    require(bias.shape == (1, 1, 1, channels), f"the bias must be [1, 1, 1, {channels}]")
    tiled = from_torch(bias.values, dtype, layout=Layout.TILE)
    return Opaque.of(tiled.data, tiled.shape, dtype, Layout.TILE, device)
