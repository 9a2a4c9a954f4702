"""P1: number formats and casts."""

import numpy as np

from ttport.common.tensors import download
from ttport.probes import Outcome, Probe, Rig

probe = Probe("P1", "Number formats and casts", "An upload or a cast gives the nearest value that the format holds.")


@probe.case("bfloat16", "float32", "bfloat8_b")
@probe.case("bfloat4_b", tolerance=0.2)
def upload(t: Rig, dtype: str) -> Outcome:
    x = t.normal(40, 50, dtype="float32")
    return t.up(x, dtype), x


@probe.case("bfloat16", "float32", "bfloat8_b")
@probe.case("bfloat4_b", tolerance=0.2)
def upload_extremes(t: Rig, dtype: str) -> Outcome:
    x = t.wide(40, 50, dtype="float32", exponents=(-3, 3)) * 2.0 ** t.random.randint(-130, 124, (40, 1))
    return t.up(x, dtype), x


@probe.case("bfloat8_b")
@probe.case("bfloat4_b", tolerance=0.2)
def upload_ties(t: Rig, dtype: str) -> Outcome:
    x = t.random.randint(-255, 256, (40, 50)) / 16
    return t.up(x, dtype), x


@probe.case("int32", "uint32", "uint16", "uint8", tolerance=0)
def upload_integers(t: Rig, dtype: str) -> Outcome:
    x = t.random.randint(np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**31 - 1), (40, 50))
    return t.up(x, dtype), x


@probe.case(["float32", "bfloat16"], ["bfloat16", "float32"], ["bfloat8_b", "bfloat16"])
@probe.case(["bfloat16", "bfloat8_b"], ["float32", "bfloat8_b"], tolerance=0.02)
@probe.case(["bfloat16", "bfloat4_b"], tolerance=0.3)
def cast(t: Rig, source: str, dtype: str) -> Outcome:
    x = t.normal(40, 50, dtype=source)
    return t.ttnn.typecast(t.up(x, source), t.dtype(dtype)), x


@probe.case("float32")
def cast_every_bfloat16(t: Rig, dtype: str) -> Outcome:
    x = t.every_bfloat16()
    return t.ttnn.typecast(t.up(x), t.dtype(dtype)), x


@probe.case(["bfloat16", "uint16"], ["float32", "uint16"], ["float32", "int32"], ["float32", "uint32"], tolerance=0)
@probe.case(["bfloat16", "int32"], tolerance=0)
def cast_to_integer(t: Rig, source: str, dtype: str) -> Outcome:
    """torch truncates."""
    x = t.rounded(t.random.randint(-400 if dtype == "int32" else 0, 400, (40, 50)) / 4, source)
    x[0, :3] = 1.5, 2.75, 0.75
    return t.ttnn.typecast(t.up(x, source), t.dtype(dtype)), np.trunc(x)


@probe.case(["int32", "float32"], ["uint32", "float32"], ["uint16", "float32"], ["int32", "bfloat16"])
@probe.case(["uint16", "uint32"], ["uint32", "int32"], tolerance=0)
def cast_from_integer(t: Rig, source: str, dtype: str) -> Outcome:
    x = t.random.randint(-60000 if source == "int32" else 0, 60000, (40, 50))
    return t.ttnn.typecast(t.up(x, source), t.dtype(dtype)), x


@probe.case(tolerance=0)
def not_a_number(t: Rig) -> Outcome:
    """Is NaN plus one still NaN?"""
    return np.isnan(download(t.ttnn.add(t.up(np.full((40, 50), np.nan)), 1.0))).astype(np.float32), np.ones((40, 50))


@probe.case(tolerance=0.02)
def computed_into_bfloat8(t: Rig) -> Outcome:
    """An op's block-format result is rounded twice, and so has a larger error than ``cast``'s."""
    x = t.normal(40, 50)
    return t.ttnn.add(t.up(x), t.up(0 * x), dtype=t.ttnn.bfloat8_b), x


if __name__ == "__main__":
    probe.main()
