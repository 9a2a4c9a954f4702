"""Matrix products, taken from a store where an earlier run had the very same operands."""

import contextlib
import hashlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Protocol

import numpy as np

from ttport.emulator.chip import matrix
from ttport.emulator.chip.matrix_steps import GROUP
from ttport.emulator.chip.mode import ComputeMode

# Below these, computing a product takes little longer than finding or keeping it.
_FEWEST_STEPS_A_VALUE = 512
_FEWEST_STEPS = 50_000_000


class Store(Protocol):
    def get(self, key: str) -> np.ndarray | None:
        """An array of the caller's own."""

    def put(self, key: str, product: np.ndarray) -> None: ...


_store: ContextVar[Store | None] = ContextVar("store", default=None)


@contextlib.contextmanager
def using(store: Store) -> Iterator[None]:
    token = _store.set(store)
    try:
        yield
    finally:
        _store.reset(token)


def multiply(left: matrix.Rows, right: np.ndarray, mode: ComputeMode, sums: matrix.PartialSums | None) -> np.ndarray:
    store = _store.get()
    if store is None or not _is_worth_keeping(left, right, mode):
        return matrix.multiply(left, right, mode.phases, mode.accumulator, sums)
    key = _key([left.values, left.starts, left.groups, right], (left.equal_from, mode.phases, mode.accumulator, sums))
    product = store.get(key)
    if product is None:
        product = matrix.multiply(left, right, mode.phases, mode.accumulator, sums)
        store.put(key, product)
    return product


def _is_worth_keeping(left: matrix.Rows, right: np.ndarray, mode: ComputeMode) -> bool:
    steps_a_value = len(left.groups) * GROUP * mode.phases
    values = left.distinct_starts.size * right.shape[-1]
    return bool(steps_a_value >= _FEWEST_STEPS_A_VALUE and steps_a_value * values >= _FEWEST_STEPS)


def _key(arrays: list[np.ndarray], settings: object) -> str:
    digest = hashlib.sha256(repr(([array.shape for array in arrays], settings)).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
