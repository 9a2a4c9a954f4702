"""Compiling the host helpers' loops, once per machine."""

import functools

import numba

compiled = functools.partial(numba.njit, cache=True, nogil=True, error_model="numpy")
