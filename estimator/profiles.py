"""Reading the CSV files of tt-metal's profiler, whose columns differ between its versions."""

import csv
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ttport.estimator.programs import Operand, Program
from ttport.rules.errors import BadInputError
from ttport.rules.platforms import CHIPS, Platform
from ttport.targets.graphs import short_name

Row = Mapping[str, str]
_DURATION = "DEVICE KERNEL DURATION [ns]"
_LONGEST_FIELD = 1 << 24
_MOST_OPERANDS = 16


@dataclass(frozen=True)
class Profile:
    programs: list[Program]  # they hold nothing of the measured times
    measured_ns: list[float]
    ideal_ns: float  # tt-metal's own bound, PM IDEAL, in all
    platform: Platform
    chips: int
    untimed: int  # device ops that are left out, because the profiler gave them no time


def read_profile(path: Path, board: str | None = None, arch: str | None = None) -> Profile:
    """``board`` or ``arch`` is needed where the file names no chip."""
    device_rows = [row for row in _rows(path) if _is_device_op(row)]
    try:
        rows = [row for row in device_rows if _number(row, _DURATION)]
        programs = [_program(row) for row in rows]
        ideal_ns = sum(_number(row, "PM IDEAL [ns]") for row in rows)
    except (KeyError, ValueError) as error:
        cause = f"it lacks the column {error}" if isinstance(error, KeyError) else error
        raise BadInputError(f"{path} is not a profile that can be read: {cause}") from None
    if not rows:
        raise BadInputError(f"{path} has no device op with a {_DURATION}")
    measured = [_number(row, _DURATION) for row in rows]
    chips = len({row.get("DEVICE ID") for row in rows})
    platform = _platform(path, rows, board, arch)
    return Profile(programs, measured, ideal_ns, platform, chips, len(device_rows) - len(rows))


def _rows(path: Path) -> list[Row]:
    csv.field_size_limit(_LONGEST_FIELD)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="")
            reader.fieldnames = [name.strip() for name in reader.fieldnames or ()]
            if not {"OP CODE", _DURATION} <= set(reader.fieldnames):
                raise BadInputError(
                    f"{path} is not a profile: it needs tt-metal's comma-separated columns OP CODE and {_DURATION}"
                )
            return [{name: value.strip() for name, value in row.items() if name} for row in reader]
    except (UnicodeError, csv.Error) as error:
        raise BadInputError(f"{path} is not a CSV file in UTF-8: {error}") from None


def _is_device_op(row: Row) -> bool:
    return bool(row["OP CODE"]) and row.get("OP TYPE", "tt_dnn_device") == "tt_dnn_device"


def _number(row: Row, column: str) -> float:
    text = row.get(column, "")
    value = 0.0 if text.lower() in ("", "-", "nan") else float(text)
    if not (math.isfinite(value) and value >= 0):
        raise ValueError(f"{column} is {text}")
    return value


def _platform(path: Path, rows: list[Row], board: str | None, arch: str | None) -> Platform:
    stated = rows[0].get("DEVICE ARCH", "").lower()
    named = next((name for name in CHIPS if stated.startswith(name)), None)
    if stated and not named:
        raise BadInputError(f"{path} is from a {stated}, and the cost model knows {' and '.join(CHIPS)}")
    if not (named or board or arch):
        raise BadInputError(f"{path} does not name its chip: give --board")
    platform = Platform(arch or (None if board else named), board=board)
    if named and platform.arch != named:
        raise BadInputError(f"{path} is from a {named}, and a {platform.board} is a {platform.arch}")
    return platform


def _program(row: Row) -> Program:
    settings = f"{row.get('MATH FIDELITY', '')} {row.get('ATTRIBUTES', '')}"
    block = re.search(r"(?:in0_block_w|K_block_size)=(\d+)", settings)
    return Program(
        name=short_name(row["OP CODE"].rpartition("::")[2]),
        inputs=_operands(row, "INPUT"),
        outputs=_operands(row, "OUTPUT"),
        cores=max(int(float(row["CORE COUNT"] or 1)), 1),
        settings=settings,
        block_tiles=int(block[1]) if block else None,
    )


def _operands(row: Row, side: str) -> tuple[Operand, ...]:
    prefixes = (f"{side}_{number}" for number in range(_MOST_OPERANDS))
    return tuple(_operand(row, prefix) for prefix in prefixes if row.get(f"{prefix}_DATATYPE"))


def _operand(row: Row, prefix: str) -> Operand:
    """Later versions give each size as padded[logical]."""
    texts = [row.get(f"{prefix}_{axis}_PAD[LOGICAL]") or row[f"{prefix}_{axis}"] for axis in "WZYX"]
    shape = tuple(int(float(text.rstrip("]").rpartition("[")[2])) for text in texts)
    return Operand.of(shape, row[f"{prefix}_DATATYPE"], row[f"{prefix}_LAYOUT"], row[f"{prefix}_MEMORY"])
