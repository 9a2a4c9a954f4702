"""Compiling loops with Numba, once per machine, and running them on all cores."""

import functools
import hashlib
import os
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn, ParamSpec, Protocol, TypeVar

import numba

_WORTH_A_THREAD = 400_000  # in CPU cycles: several times the cost of waking one

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class CFunction(Protocol):
    """Compiled code that only ``tracing.call_at`` can call."""

    address: int


def compile_loop(
    template: Callable[_Parameters, _Result], variant: str, signature: numba.core.typing.Signature, **names: object
) -> Callable[_Parameters, _Result]:
    """Compile ``template`` with ``names`` among its globals. ``variant`` must identify what they hold."""
    compiler = numba.njit(signature, nogil=True, cache=True, error_model="numpy")
    loop: Callable[_Parameters, _Result] = compiler(_specialised(template, variant, names))
    return loop


def compile_for_c(
    template: Callable[_Parameters, None], variant: str, signature: numba.core.typing.Signature, **names: object
) -> CFunction:
    """As ``compile_loop``, but done sooner, because it makes no wrapper for Python."""
    compiler = numba.cfunc(signature, cache=True, error_model="numpy")
    function: CFunction = compiler(_specialised(template, variant, names))
    return function


def inlined(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Make ``function`` a part of each compiled loop that calls it."""
    part: Callable[_Parameters, _Result] = numba.njit(inline="always")(function)
    return part


def unbound(*_arguments: object) -> NoReturn:
    """Holds the place of a template's global, which each compiled variant replaces."""
    raise TypeError("a loop's template runs only once it is compiled")


def _specialised(template: Callable[_Parameters, object], variant: str, names: dict[str, object]) -> types.FunctionType:
    function = types.FunctionType(template.__code__, {**template.__globals__, **names})
    # Numba files its cache under this name, and itself notices changes to the template's own file only.
    digest = hashlib.sha256(f"{_source_digest()} {variant}".encode()).hexdigest()[:20]
    function.__qualname__ = f"{template.__name__}_{digest}"
    return function


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def threads_for(cycles: float) -> int:
    """How many threads a job of about this size should get. NUMBA_NUM_THREADS caps it."""
    worthwhile = max(1, cycles // _WORTH_A_THREAD)
    return int(min(worthwhile, numba.config.NUMBA_NUM_THREADS))


def on_threads(count: int, work: Callable[[int], None]) -> None:
    """Run ``work(0)`` to ``work(count - 1)`` at once. Compiled loops release the interpreter lock."""
    others = [_pool().submit(work, index) for index in range(1, count)]
    try:
        work(0)
    finally:
        for other in others:
            other.result()


def in_shares(items: int, cycles: float, work: Callable[[int, int], None]) -> None:
    """Give each thread that a job of ``cycles`` is worth an equal share of the items, as ``work(first, stop)``."""
    threads = threads_for(cycles)
    if threads == 1:
        work(0, items)
        return

    def work_on_share(thread: int) -> None:
        work(items * thread // threads, items * (thread + 1) // threads)

    on_threads(threads, work_on_share)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "ttport")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
