"""What a probe case works with: a device, its ttnn module, and seeded inputs."""

import enum
import zlib

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from ttport.targets import Device, Tensor, api
from ttport.targets.transfer import host_tensor

_ORDINARY_SIZE = 2.0**120  # well inside float32's 2**127
Outcome = tuple[Tensor | np.ndarray, np.ndarray]  # what the device gave, and the float64 reference


class Rig:
    def __init__(self, device: Device, seed: str) -> None:
        self.device, self.ttnn = device, api(device)
        # NumPy never changes this generator's stream, so recordings need not store their inputs.
        self.random = np.random.RandomState(zlib.crc32(seed.encode()))

    def normal(self, *shape: int, dtype: str = "bfloat16", scale: float = 1.0, mean: float = 0.0) -> np.ndarray:
        """float64 values that ``dtype`` holds exactly (block formats get bfloat16 values)."""
        return self.rounded(self.random.standard_normal(shape) * scale + mean, dtype)

    def uniform(self, *shape: int, dtype: str = "bfloat16", low: float = 0.0, high: float = 1.0) -> np.ndarray:
        return self.rounded(self.random.uniform(low, high, shape), dtype)

    def wide(self, *shape: int, dtype: str = "bfloat16", exponents: tuple[int, int] = (-126, 127)) -> np.ndarray:
        """Both signs, with binary exponents spread evenly over a range."""
        signed = self.random.uniform(1, 1.99, shape) * self.random.choice([-1, 1], shape)
        return self.rounded(np.ldexp(signed, self.random.randint(*exponents, shape)), dtype)

    @staticmethod
    def every_bfloat16() -> np.ndarray:
        upper_halves = np.arange(2**16, dtype=np.uint32) << 16
        with np.errstate(invalid="ignore"):
            return upper_halves.view(np.float32).reshape(256, 256).astype(np.float64)

    @staticmethod
    def rounded(values: ArrayLike, dtype: str) -> np.ndarray:
        single = np.asarray(values, np.float32)
        if dtype == "float32":
            return single.astype(np.float64)
        return single.astype(ml_dtypes.bfloat16).astype(np.float64)

    @staticmethod
    def judged(reference: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
        """The reference with NaN, which is never judged, wherever it or an input is near the ends of the range.

        The chip has no subnormals and little of infinity. Those values are still compared with the emulator's.
        """
        nonzero = np.where(reference == 0, 1, reference)  # a result of zero is judged
        sizes = np.abs(np.broadcast_arrays(nonzero, *inputs))
        is_ordinary = (sizes > 1 / _ORDINARY_SIZE) & (sizes < _ORDINARY_SIZE)
        return np.where(is_ordinary.all(0), reference, np.nan)

    def up(self, values: np.ndarray, dtype: str = "bfloat16", layout: str = "tile") -> Tensor:
        tensor: Tensor = self.ttnn.to_device(self.host(values, dtype, layout), self.device)
        return tensor

    def host(self, values: np.ndarray, dtype: str = "bfloat16", layout: str = "row_major") -> Tensor:
        """Unlike the helpers, it takes any value, such as NaN in bfloat16."""
        array = np.asarray(values).astype(np.int32 if "int" in dtype else np.float32)
        return host_tensor(
            self.device, array, getattr(self.ttnn, dtype), getattr(self.ttnn, f"{layout.upper()}_LAYOUT")
        )

    def dirty(self, values: np.ndarray, fill: float, dtype: str = "bfloat16") -> Tensor:
        """Upload with ``fill`` in the tile padding."""
        tensor: Tensor = self.ttnn.fill_implicit_tile_padding(self.up(values, dtype), fill)
        return tensor

    def shards(self, kind: str, shape: tuple[int, int], cores: tuple[int, int] = (2, 2), order: str = "ROW") -> object:
        """The memory config of HEIGHT, WIDTH or BLOCK shards on so many columns and rows of cores."""
        ttnn, (columns, rows) = self.ttnn, cores
        grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(columns - 1, rows - 1))})
        spec = ttnn.ShardSpec(grid, shape, getattr(ttnn.ShardOrientation, f"{order}_MAJOR"))
        return ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{kind}_SHARDED"), ttnn.BufferType.L1, spec)

    def dtype(self, name: str | None) -> enum.Enum | None:
        return getattr(self.ttnn, name) if name else None

    def config(self, mode: str) -> object:
        """The compute config of a mode: "default", or a fidelity with any of +fp32, +l1 and +approx."""
        if mode == "default":
            return None
        fidelity, *flags = mode.split("+")
        return self.ttnn.WormholeComputeKernelConfig(
            math_fidelity=getattr(self.ttnn.MathFidelity, fidelity),
            math_approx_mode="approx" in flags,
            fp32_dest_acc_en="fp32" in flags,
            packer_l1_acc="l1" in flags,
        )
