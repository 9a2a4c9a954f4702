"""C6: linear layers and matrix products whose bits do not depend on the core grid.

With ``packer_l1_acc`` off, partial sums return to the accumulator as they left it, so ttnn may block as it likes.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ttport.common import activations
from ttport.common.activations import Activation
from ttport.common.kinds import TtnnConfig
from ttport.common.memory import RESERVE, place
from ttport.common.precision import ACCURATE, TERM_BITS, Precision
from ttport.common.tensors import TILE, Device, Tensor, api, as_array, device_of, empty, is_empty, tiled, upload
from ttport.rules.errors import BadInputError

_TILES_IN_L1 = RESERVE // (4 * TILE * TILE)  # of float32
_LONGEST_BLOCK = 24
_ACCUMULATOR_TILES = 4


def upload_row(values: ArrayLike, device: Device, precision: Precision, cuts: int = 0) -> Tensor:
    """A bias, or a norm's weight."""
    return upload(precision.prepared(as_array(values), cuts, TERM_BITS).reshape(1, -1), device, precision.bias)


def checked_bias(bias: ArrayLike | None, outputs: int) -> np.ndarray | None:
    """A flat copy."""
    if bias is None:
        return None
    values = as_array(bias).flatten()
    if len(values) != outputs:
        raise BadInputError(f"a layer with {outputs} outputs cannot have a bias of {len(values)}")
    return values


def require_channels(x: Tensor, channels: int) -> None:
    if x.shape[-1] != channels:
        raise BadInputError(f"this layer takes {channels} channels as the last dimension, not {list(x.shape)}")


class Linear:
    """``x @ weight.T + bias``, with ``weight`` as torch stores it: ``[out, in]``.

    ``activation`` is one of ``activations.NAMES``, or ("leaky_relu", slope).
    The relative RMS error is under 0.5% with ``ACCURATE``, 0.12% with ``FLOAT32`` and 1.5% with ``FAST``.

    The matrix unit keeps 11 bits of a sum with the bias. For scores that are ranked, which lie close together beside a
    large bias, ``exact_bias`` adds it to float32 activations in a second op.
    """

    def __init__(
        self,
        device: Device,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        relu: bool = False,
        activation: activations.Choice = None,
        exact_bias: bool = False,
        precision: Precision = ACCURATE,
    ) -> None:
        weight = as_array(weight)
        if weight.ndim != 2 or not weight.size:
            raise BadInputError(f"a linear layer's weight is [out, in], not {weight.shape}")
        bias = checked_bias(bias, len(weight))
        self.activation, self.precision = Activation.of(activation, relu), precision
        if exact_bias and self.activation:
            raise BadInputError("exact_bias takes no activation")
        self._later_bias = None
        if exact_bias and bias is not None and precision.activations == "float32":
            self._later_bias, bias = upload(bias.reshape(1, -1), device, "float32"), None
        self.weight = upload(precision.multiplier(weight, has_bias=bias is not None).T, device, precision.weights)
        self.bias = None if bias is None else upload_row(bias, device, precision)

    def __call__(self, x: Tensor) -> Tensor:
        inputs, outputs = self.weight.shape
        require_channels(x, inputs)
        ttnn, shape = api(x), (*tuple(x.shape)[:-1], outputs)
        if is_empty(x):
            return empty(x, shape, self.precision.activations)
        if len(shape) == 1:  # ttnn would give it the bias's two dimensions
            return ttnn.reshape(self(ttnn.reshape(tiled(x), (1, inputs))), shape)
        result = ttnn.linear(
            tiled(x),
            self.weight,
            bias=self.bias,
            activation=self.activation and self.activation.fused(ttnn, in_matmul=True),
            # Without it, ttnn runs the activation as a second op, and in L1 the bias too, which changes the bits.
            core_grid=device_of(x).core_grid,
            **_pinned(x, shape, self.precision),
        )
        if self._later_bias is not None:
            return result + self._later_bias
        return self.activation.finish(result, in_matmul=True) if self.activation else result


def matmul(
    a: Tensor, b: Tensor, *, transpose_b: bool = False, precision: Precision = ACCURATE, reserve: int = 0
) -> Tensor:
    """With ``Linear``'s errors. ``reserve`` is the L1 that the next op needs on each core, if more than usual."""
    batch = np.broadcast_shapes(tuple(a.shape)[:-2], tuple(b.shape)[:-2])
    rows, columns = a.shape[-2], b.shape[-2 if transpose_b else -1]
    if 0 in (*batch, rows, columns):
        return empty(a, (*batch, rows, columns), precision.activations)
    settings = _pinned(a, (math.prod(batch), rows, columns), precision, reserve)
    if math.prod(batch) > 1 and tuple(a.shape)[:-2] == tuple(b.shape)[:-2]:
        settings["program_config"] = _by_rows(a, math.prod(batch), columns, precision)
    return api(a).matmul(tiled(a), tiled(b), transpose_b=transpose_b, **settings)


def _by_rows(a: Tensor, batch: int, columns: int, precision: Precision) -> TtnnConfig | None:
    """Each core takes some rows of one product, or whole products. ttnn would work through the batch on a few cores.

    None if that does not fit L1.
    """
    grid = device_of(a).compute_with_storage_grid_size()
    height, inner, width = (math.ceil(size / TILE) for size in (a.shape[-2], a.shape[-1], columns))
    # A core that has several parts of a matrix would step through them as if they were whole ones.
    rows = min((n for n in _divisors(height) if batch * height // n <= grid.x * grid.y), default=height)

    def tiles_in_l1(block: int) -> int:
        results = 1 if precision.activations == "float32" else 2  # a narrower one has the sums beside it
        return 2 * block * (rows + width) + results * rows * width

    blocks = [n for n in _divisors(inner) if n <= _LONGEST_BLOCK and tiles_in_l1(n) <= _TILES_IN_L1]
    if not blocks:
        return None
    return api(a).MatmulMultiCoreReuseProgramConfig(
        compute_with_storage_grid_size=(grid.x, grid.y),
        in0_block_w=max(blocks),
        out_subblock_h=1,
        out_subblock_w=max(n for n in _divisors(width) if n <= _ACCUMULATOR_TILES),
        per_core_M=rows,
        per_core_N=width,
    )


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def _pinned(x: Tensor, shape: tuple[int, ...], precision: Precision, reserve: int = 0) -> dict[str, object]:
    ttnn = api(x)
    dtype = getattr(ttnn, precision.activations)
    return {
        "dtype": dtype,
        "compute_kernel_config": precision.compute_config(ttnn),
        "memory_config": place(x, shape, dtype, copies=1 if reserve else 2, reserve=reserve),
    }
