"""Compiling loops with Numba, once per machine, and running them on all cores."""

import functools
import hashlib
import os
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba

_WORTH_A_THREAD = 400_000  # in CPU cycles: several times the cost of waking one


def compile_loop(
    template: Callable[..., Any], variant: str, signature: Any = None, for_c: bool = False, **names: Any
) -> Any:
    """Compile ``template`` with ``names`` among its globals. ``variant`` must identify what they hold.

    A function ``for_c`` compiles sooner, but only ``call_at`` can call it.
    """
    function = types.FunctionType(template.__code__, {**template.__globals__, **names})
    # Numba files its cache under this name, and itself notices changes to the template's own file only.
    digest = hashlib.sha256(f"{_source_digest()} {variant}".encode()).hexdigest()[:20]
    function.__qualname__ = f"{template.__name__}_{digest}"
    compiler = numba.cfunc if for_c else functools.partial(numba.njit, nogil=True)
    return compiler(signature, cache=True, error_model="numpy")(function)


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def threads_for(cycles: float) -> int:
    """How many threads a job of about this size should get. NUMBA_NUM_THREADS caps it."""
    return int(max(1, min(numba.config.NUMBA_NUM_THREADS, cycles // _WORTH_A_THREAD)))


def on_threads(count: int, work: Callable[[int], Any]) -> None:
    """Run ``work(0)`` to ``work(count - 1)`` at once. Compiled loops release the interpreter lock."""
    others = [_pool().submit(work, index) for index in range(1, count)]
    try:
        work(0)
    finally:
        for other in others:
            other.result()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "ttport")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
