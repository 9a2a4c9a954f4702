"""The vector unit's random numbers: a 32-bit shift register in each lane, which ttsim seeds as below."""

import numpy as np

from ttport.emulator.chip.formats import FACE, TILE
from ttport.emulator.chip.lanes import WIDTH

_TAPS = (31, 21, 1, 0)
_DRAWS_PER_TILE = TILE * TILE // WIDTH


def _stepped(state: np.ndarray) -> np.ndarray:
    parity = np.bitwise_xor.reduce([state >> np.uint32(tap) for tap in _TAPS])
    return np.asarray((~parity << np.uint32(31)) | (state >> np.uint32(1)), np.uint32)


def seeded(seeds: np.ndarray) -> np.ndarray:
    """Each core's registers, as [cores, lanes]. The lanes are two steps apart, and the last one is the oldest."""
    states = [seeds.astype(np.uint32)]
    for _ in range(3 * WIDTH):
        states.append(_stepped(states[-1]))
    return np.stack(states[:WIDTH:-2], -1)


def tiles_from(registers: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each core's next tiles of random bits, as [cores, count, 32, 32], and its registers afterwards."""
    draws = np.empty((count * _DRAWS_PER_TILE, *registers.shape), np.uint32)
    for draw in draws:
        draw[...] = registers
        registers = _stepped(registers)
    # A draw fills the even or the odd columns of four rows of a face.
    by_place = draws.reshape(count, 2, 2, FACE // 4, 2, -1, 4, FACE // 2)
    return by_place.transpose(5, 0, 1, 3, 6, 2, 7, 4).reshape(-1, count, TILE, TILE), registers


def dealt(seeds: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Random bits of a padded shape. Each seed is a core's, and the first cores make one tile more than the others."""
    *leading, height, width = shape
    count = int(np.prod(shape)) // (TILE * TILE)
    share, with_one_more = divmod(count, len(seeds))
    tiles, _ = tiles_from(seeded(seeds), share + 1)
    lengths = share + (np.arange(len(seeds)) < with_one_more)
    in_order = tiles[np.arange(share + 1) < lengths[:, None]]
    return in_order.reshape(*leading, height // TILE, width // TILE, TILE, TILE).swapaxes(-3, -2).reshape(shape)
