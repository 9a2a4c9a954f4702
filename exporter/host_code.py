"""An export's steps on the host, in plain NumPy and torch. Each is kept only if it gives what the port's own does."""

import ast
import inspect
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.importer.python_text import indented, literal
from ttport.models.port import Arrays, Port

_TEMPLATE = Path(__file__).with_name("templates") / "host.py.txt"
_GREY_LEVELS = 0.6  # RMS, by which two libraries' resizes may differ
_FEWEST_TO_TELL = 20  # detections, for which the threshold is lowered


class HostCode(NamedTuple):
    source: str
    prepares: bool  # whether it has preprocess
    decodes: bool  # and detections


def host_code(port: Port, photo: Image, pixels: np.ndarray, outputs: Arrays) -> HostCode:
    library = _TEMPLATE.read_text("utf-8")
    size = pixels.shape[2], pixels.shape[1]
    preparation = _fitted_preparation(library, photo, pixels)
    constants: dict[str, object] = {"SIZE": size, **(preparation or {"FIT": "stretch"})}
    wanted, chosen = ["preprocess"] if preparation else [], ""
    if port.detects:
        constants |= {"LABELS": dict(port.labels)}
        if found := _fitted_decoder(library, constants, port, photo, outputs):
            chosen, constants["IOU_THRESHOLD"] = found
            wanted += ["detections", "LABELS"]
    return HostCode(_only(f"{library}\n\n{chosen}", constants, wanted), bool(preparation), bool(chosen))


def _loaded(source: str, constants: Mapping[str, object]) -> dict[str, Any]:
    names = dict(constants)
    exec(compile(source, _TEMPLATE.name, "exec"), names)
    return names


def _fitted_preparation(library: str, photo: Image, pixels: np.ndarray) -> dict[str, object] | None:
    """The way of resizing, and each channel's mean and deviation, that turn the photo into these pixels."""
    size, best, least = (pixels.shape[2], pixels.shape[1]), None, _GREY_LEVELS
    ways = itertools.product(("stretch", "letterbox", "centred"), ("linear", "bilinear", "bicubic"), (False, True))
    for fit, resample, is_bgr in ways:
        constants = {"SIZE": size, "FIT": fit, "RESAMPLE": resample, "BGR": is_bgr, "MEAN": 0, "STD": 1}
        raw = _loaded(library, constants)["preprocess"](photo).reshape(-1, 3).astype(np.float64)
        ours = pixels.reshape(-1, 3).astype(np.float64)
        std = raw.std(0) / np.maximum(ours.std(0), 1e-12)
        mean = raw.mean(0) - ours.mean(0) * std
        if (error := np.sqrt(np.mean((raw - mean - ours * std) ** 2))) < least:
            least, best = error, constants | {"MEAN": _tidy(mean), "STD": _tidy(std)}
    return best


def _tidy(values: np.ndarray) -> list[float]:
    """A fit is off in its third digit where the resizes round differently, so a near whole number is that number."""
    return [float(round(x) if abs(x - round(x)) < 0.02 else round(x, 3)) + 0.0 for x in values.tolist()]


def _fitted_decoder(
    library: str, constants: Mapping[str, object], port: Port, photo: Image, outputs: Arrays
) -> tuple[str, float] | None:
    """The source of ``decode``, and its IoU threshold."""
    lowest = 0.01
    every = port.detections(outputs, photo.size, lowest)
    threshold = min(port.threshold, max(every.scores[:_FEWEST_TO_TELL].min(initial=1) * 0.999, lowest))
    expected = every.reaching(threshold)
    iou_threshold = port.iou_threshold
    for decoder in _decoders(library, port) if len(expected) else ():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                detect = _loaded(f"{library}\n\n{decoder}", {**constants, "IOU_THRESHOLD": iou_threshold})["detections"]
                found = Detections(*detect(outputs, photo.size, threshold))
        except (ArithmeticError, AttributeError, LookupError, NameError, RuntimeError, TypeError, ValueError):
            continue  # it is for other outputs
        if _are_the_same(found, expected):
            return decoder, iou_threshold
    return None


def _are_the_same(found: Detections, expected: Detections) -> bool:
    if len(found) != len(expected):
        return False
    ours, theirs = (np.lexsort((*x.boxes.round(1).T, x.labels, x.scores.round(5))) for x in (found, expected))
    are_near = np.allclose(found.boxes[ours], expected.boxes[theirs], atol=0.1)
    return (
        are_near
        and np.allclose(found.scores[ours], expected.scores[theirs], atol=1e-5)
        and (np.array_equal(found.labels[ours], expected.labels[theirs]))
    )


def _decoders(library: str, port: Port) -> Iterator[str]:
    """The template's, and then the port's own method, which serves if it needs nothing else of ttport."""
    for node in ast.parse(library).body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("decode_"):
            yield f"decode = {node.name}\n"
    try:
        own = textwrap.dedent(inspect.getsource(type(port).detections))
    except OSError:
        return
    (function,) = ast.parse(own).body
    assert isinstance(function, ast.FunctionDef)
    function.name, function.returns = "detections", None
    function.args.args = [ast.arg(argument.arg) for argument in function.args.args[1:]]
    yield ast.unparse(function).replace("Detections.from_unit_boxes", "from_unit_boxes") + "\n"


def _only(source: str, constants: Mapping[str, object], wanted: list[str]) -> str:
    """The definitions that the wanted ones need. Of two with one name, the later counts."""
    docstring, *nodes = ast.parse(source).body
    defined = {_name_of(node): node for node in nodes}
    needed, waiting = {"SIZE"}, list(wanted)
    while waiting:
        name = waiting.pop()
        if name not in needed and name in defined:
            waiting += [found.id for found in ast.walk(defined[name]) if isinstance(found, ast.Name)]
        needed.add(name)
    kept = [node for node in nodes if defined[_name_of(node)] is node and _name_of(node) in needed]
    imports, others = (
        [ast.get_source_segment(source, node) or "" for node in kept if _is_import(node) == first]
        for first in (True, False)
    )
    settings = indented((f"{name} = {_literal(value)}" for name, value in constants.items() if name in needed), 0)
    opening = [ast.get_source_segment(source, docstring) or "", "\n".join(imports), "\n".join(settings)]
    return "\n\n\n".join(["\n\n".join(filter(None, opening)), *others]) + "\n"


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{int(key)}: {literal(str(item))}' for key, item in value.items())}}}"
    return literal(value)


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _name_of(node: ast.stmt) -> str:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.names[0].asname or node.names[0].name
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return getattr(node, "name", "")
