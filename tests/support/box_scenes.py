"""Boxes, scores and labels that are hard for NMS."""

import numpy as np


def scene(seed, count, on_grid=True):
    """On a small grid, scores tie, IoUs hit the threshold, and some boxes have no area or swapped corners."""
    rng = np.random.default_rng(seed)
    if on_grid:
        corners, sides = rng.integers(0, 3 + count**0.5, (count, 2)), rng.integers(-1, 7, (count, 2))
    else:
        corners, sides = rng.normal(3000, 100, (count, 2)), rng.lognormal(3, 1, (count, 2))
    scores = rng.integers(-4, 5, count) * rng.choice([-1.0, 1.0], count) if on_grid else rng.normal(size=count)
    return np.hstack([corners, corners + sides]).astype("f"), scores.astype("f"), rng.integers(0, 3, count)


def chain(count):
    return (np.arange(count)[:, None] * [4, 0, 4, 0] + [0, 0, 10, 10]).astype("f"), -np.arange(count, dtype="f")
