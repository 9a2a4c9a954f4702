"""The names of ttnn's formats and layouts, and which values each format can hold."""

from typing import Protocol

import numpy as np

from ttport.rules.errors import BadInputError

TILE = 32  # values along each side of a tile
FLOAT_FORMATS = ("float32", "bfloat16", "bfloat8_b", "bfloat4_b")
BLOCK_FORMATS = ("bfloat8_b", "bfloat4_b")  # 16 values share an exponent
INTEGER_FORMATS = ("int32", "uint32", "uint16", "uint8")


class Named(Protocol):
    """One of ttnn's own constants, such as ``ttnn.float32`` or ``ttnn.TILE_LAYOUT``."""

    @property
    def name(self) -> str: ...


def _name(given: str | Named, kind: str, known: tuple[str, ...]) -> str:
    name = str(getattr(given, "name", given)).lower()
    if name not in known:
        raise BadInputError(f"unknown {kind} {given!r}; choose from {', '.join(known)}")
    return name


def format_name(dtype: str | Named) -> str:
    return _name(dtype, "dtype", FLOAT_FORMATS + INTEGER_FORMATS)


def layout_name(layout: str | Named) -> str:
    return _name(layout, "layout", ("tile", "row_major"))


def storable(array: np.ndarray, dtype: str) -> np.ndarray:
    """``array`` as the int32 or float32 that ttnn converts to ``dtype``. A value that would be lost is an error."""
    if array.dtype.kind not in "biuf":
        raise BadInputError(f"the device holds real numbers of up to 32 bits, not {array.dtype}")
    return _as_integers(array, dtype) if dtype in INTEGER_FORMATS else _as_floats(array, dtype)


def _as_integers(array: np.ndarray, dtype: str) -> np.ndarray:
    limits = np.iinfo(dtype)
    for extreme in (array.min(initial=0).item(), array.max(initial=0).item()):
        if not limits.min - 1 < extreme < limits.max + 1:  # fractions are truncated, as in torch
            raise BadInputError(f"the data holds {extreme}, and {dtype} runs from {limits.min} to {limits.max}")
    return array.astype(dtype).astype(np.int32)  # the upper half of uint32 keeps its bits


def _as_floats(array: np.ndarray, dtype: str) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            values = array.astype(np.float32, copy=False)
    except FloatingPointError:
        raise BadInputError(f"the data holds a number that is too large for {dtype}") from None
    if dtype != "float32" and np.isnan(values).any():
        raise BadInputError(f"the data holds NaN, which the device reads as a number in {dtype} (nan-becomes-infinity)")
    if dtype in BLOCK_FORMATS and np.isinf(values).any():
        raise BadInputError(f"the data holds infinity, which in {dtype} would turn its neighbours into zeros")
    return values
