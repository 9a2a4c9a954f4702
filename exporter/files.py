"""The contents of an export's files."""

import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2
import ml_dtypes
import numpy as np
import safetensors.numpy
from PIL.Image import Image

from ttport.common.metrics import compare
from ttport.common.runner import TRACE_REGION_SIZE
from ttport.common.text import printable
from ttport.emulator.tensor import Tensor
from ttport.estimator.estimate import Estimate
from ttport.exporter.host_code import HostCode, host_code
from ttport.exporter.model_source import configs_source, model_source
from ttport.exporter.steps import Steps
from ttport.exporter.tracing import Trace
from ttport.importer.python_text import indented, literal
from ttport.models.port import Port, Result, detections_of
from ttport.rules.errors import BadInputError
from ttport.targets import Target
from ttport.verify.comparison.verdict import Verdict, check_photo

_TEMPLATES = {
    "tt/weights.py": "weights.py.txt",
    "tt/runner.py": "runner.py.txt",
    "tests/conftest.py": "conftest.py.txt",
    "tests/test_pcc.py": "test_pcc.py.txt",
    "tests/test_perf.py": "test_perf.py.txt",
    "demo/demo.py": "demo.py.txt",
    "README.md": "README.md.txt",
}
_LOWEST_PCC = 0.99
_SCORE_ERROR = 0.1  # as in the PCC test


@dataclass(frozen=True)
class Subject:
    """A port, and one frame of it."""

    title: str
    port: Port
    target: Target
    photo: Image
    pixels: np.ndarray
    trace: Trace
    estimate: Estimate | None


@dataclass(frozen=True)
class Contents:
    files: Mapping[str, bytes]
    verdict: Verdict
    gaps: list[str]  # what the export lacks


def contents_of(subject: Subject) -> Contents:
    port, trace = subject.port, subject.trace
    steps, host = Steps(trace), host_code(port, subject.photo, subject.pixels, trace.values)
    stages = {name: values for name, values in trace.values.items() if name in trace.stages}
    actual, expected = Result(subject.photo.size, trace.values, stages), port.original()(subject.photo)
    verdict = check_photo(port, actual, expected)
    aligned = expected.aligned_to(actual) if expected.aligned_to else expected
    twins = aligned.stages | aligned.outputs
    reference = {"pixels": subject.pixels, **{f"output.{name}": twins[name] for name in port.tolerances}}
    threshold = port.threshold
    if host.decodes:
        best = detections_of(port, expected, 0.01).scores.max(initial=0)
        threshold = round(min(threshold, float(best) * 0.9), 4)  # so that there is a box to compare
        found = detections_of(port, expected, max(threshold - _SCORE_ERROR, threshold / 2))
        reference |= {f"detections.{part}": values for part, values in vars(found).items()}

    gaps = _gaps(port, host)
    limits = ", ".join(
        f"{literal(name)}: {_limits(port, name, trace.values[name], twins[name])}" for name in port.tolerances
    )
    texts = _rendered(
        title=_as_markdown(subject.title),
        target=subject.target.name,
        platform=subject.target.platform,
        height=subject.pixels.shape[1],
        width=subject.pixels.shape[2],
        fold=port.input_fold,
        dtype=steps.source(trace.image.dtype),
        layout=steps.source(trace.image.layout),
        in_dram=trace.in_dram,
        prepares=host.prepares,
        decodes=host.decodes,
        gaps=gaps,
        limits="\n".join(indented([f"LIMITS = {{{limits}}}"], 0)),
        is_unordered=bool(port.judged_by_detections and expected.aligned_to),
        photo_size=subject.photo.size,
        threshold=threshold,
        default_threshold=float(port.threshold),
        trace_region_size=TRACE_REGION_SIZE,
        accuracy=[(_as_markdown(row[0]), row[1], row[2]) for row in verdict.rows()],
        detections=verdict.detections if port.detects else None,
        estimate=subject.estimate,
    )
    if not host.prepares:
        del texts["demo/demo.py"]
    texts |= {
        "tt/model.py": model_source(trace, steps),
        "tt/configs.py": configs_source(steps),
        "tt/host.py": host.source,
    }
    texts |= dict.fromkeys(("__init__.py", "tt/__init__.py", "tests/__init__.py"), "")
    picture = io.BytesIO()
    subject.photo.save(picture, "PNG")
    files = {name: text.encode() for name, text in texts.items()} | {
        "weights.safetensors": _weights_file(steps.weights),
        "tests/reference.safetensors": safetensors.numpy.save(
            {k: np.ascontiguousarray(x) for k, x in reference.items()}
        ),
        "demo/photo.png": picture.getvalue(),
    }
    return Contents(files, verdict, gaps)


def _limits(port: Port, name: str, found: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """tt-metal's usual PCC, or one with room under what this photo gives; and the port's own limit on the error."""
    loss = 1 - compare(found, expected).pcc
    return min(_LOWEST_PCC, round(1 - 2 * loss, 3)), port.tolerances[name].rrmse


def _gaps(port: Port, host: HostCode) -> list[str]:
    gaps = []
    if not host.prepares:
        gaps.append(
            "There is no demo: the port's preprocess() is not a resize and a normalisation. Add it to tt/host.py."
        )
    if port.detects and not host.decodes:
        gaps.append("The outputs are not decoded: the port's detections() needs more than NumPy. Add it to tt/host.py.")
    return gaps


def _rendered(**fields: object) -> dict[str, str]:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    options = {"trim_blocks": True, "lstrip_blocks": True, "keep_trailing_newline": True}
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, **options)  # type: ignore[arg-type]
    return {name: templates.get_template(template).render(fields) for name, template in _TEMPLATES.items()}


def _as_markdown(text: str) -> str:
    return re.sub(r"([^\w\s.-])", r"\\\1", printable(text))


def _weights_file(weights: Mapping[str, Tensor]) -> bytes:
    arrays, forms = {}, {}
    for name, tensor in weights.items():
        if tensor.is_sharded() or type(tensor) is not Tensor:
            raise BadInputError(f"the weight {name!r} is sharded or laid out by ttnn, and cannot be exported")
        narrow = ml_dtypes.bfloat16 if tensor.dtype.name == "BFLOAT16" else np.float32
        arrays[name] = np.ascontiguousarray(tensor.values.astype(np.int32 if tensor.dtype.is_integer else narrow))
        place = f"{tensor.memory_config().buffer_type.name}_MEMORY_CONFIG" if tensor.device() else None
        forms[name] = tensor.dtype.name.lower(), f"{tensor.layout.name}_LAYOUT", place
    return safetensors.numpy.save(arrays, {"format": "pt", "tensors": json.dumps(forms)})
