"""Compiling the host helpers' loops, once per machine."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])


def compiled_with(*liberties: str) -> Callable[[Function], Function]:
    """``liberties`` are LLVM's fast-math flags."""
    compile_ = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=set(liberties) or False)
    return cast(Callable[[Function], Function], compile_)


def compiled(function: Function) -> Function:
    return compiled_with()(function)


def inlined(function: Function) -> Function:
    """For use inside compiled loops."""
    return cast(Function, numba.njit(inline="always")(function))


def also_compiled(function: Function) -> Function:
    """Plain Python that compiled loops may call too."""
    return cast(Function, register_jitable(function))
