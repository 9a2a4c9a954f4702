"""Writing an export, once its model has given the port's bits."""

import hashlib
import importlib.util
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ttport.common.files import check_folder, read_json
from ttport.common.images import load_image
from ttport.common.metrics import same_bits
from ttport.estimator.dry_runs import launches_of_port
from ttport.estimator.estimate import Estimate
from ttport.estimator.model import CostModel
from ttport.exporter.files import Subject, contents_of
from ttport.exporter.tracing import trace
from ttport.models.port import Arrays
from ttport.models.run import Job, Report, silent
from ttport.rules.errors import BadInputError, MissingExtraError, TTPortError
from ttport.targets import Device, Target, close_device, scripts
from ttport.targets.child import in_child
from ttport.targets.dry import Dry
from ttport.verify.outcome import Outcome

MANIFEST = ".export.json"  # each file's digest, by which a later export knows what it may replace
_CACHES = {"__pycache__", ".pytest_cache", ".ruff_cache"}
_DRAFT = "exported"


class Exported(NamedTuple):
    outcome: Outcome  # of the port against its original
    gaps: list[str]
    in_dram: bool


def export(job: Job, target: Target, photo: Path, folder: Path, report: Report = silent) -> Exported:
    """``target`` is shadow, which knows what fits L1, or the emulator, for which every activation stays in DRAM."""
    if importlib.util.find_spec("torch") is None:
        raise MissingExtraError('an export runs with torch: pip install ".[reference]"')
    _require_replaceable(folder)
    check_folder(folder)
    estimate = None
    if target.runs_real_ttnn:
        report("estimating")
        estimate = Estimate.of(launches_of_port(job, target.platform, photo), CostModel(target.platform))
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        draft = Path(scratch, _DRAFT)
        (found,) = in_child(_write_and_prove, job, target, photo, draft, estimate, report=report)
        if target.runs_real_ttnn:
            report("checking that it fits L1")
            list(in_child(_plan, Dry(target.platform), draft))
        _require_replaceable(folder)
        if folder.exists():
            folder.rename(Path(scratch, "earlier"))
        draft.rename(folder)
    return found


def _write_and_prove(
    job: Job, target: Target, photo: Path, draft: Path, estimate: Estimate | None, report: Report
) -> Iterator[Exported]:
    port, image = job.load(), load_image(photo)
    pixels = port.preprocess(image)
    scripts.provide_ttnn(target)
    device = target.open()
    report("recording a frame")
    traced = trace(port, device, pixels, in_dram=not target.runs_real_ttnn)
    report("running the original")
    contents = contents_of(Subject(Path(job.model).name, port, target, image, pixels, traced, estimate))
    expected, in_dram = traced.values, traced.in_dram
    del traced  # its weights take room on the device
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in contents.files.items()}
    for name, data in {
        **contents.files,
        MANIFEST: json.dumps({"format": 1, "files": digests}, indent=1).encode(),
    }.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(data)
    report("running the export")
    found = _run(draft, device, pixels)
    close_device(device)
    for name, values in expected.items():
        if found[name].shape != values.shape or not same_bits(found[name], values.astype(np.float32)).all():
            raise TTPortError(f"the exported model's output {name!r} lacks the port's bits, so nothing was written")
    yield Exported(contents.verdict.outcome, contents.gaps, in_dram)


def _plan(target: Dry, draft: Path) -> Iterator[None]:
    """The export's tensors may live a little longer than the port's."""
    from safetensors.numpy import load_file

    scripts.provide_ttnn(target)
    _run(draft, target.open(), load_file(draft / "tests" / "reference.safetensors")["pixels"])
    yield None


def _run(draft: Path, device: Device, pixels: np.ndarray) -> Arrays:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(draft.parent))
    outputs: Arrays = importlib.import_module(f"{_DRAFT}.tt.runner").Runner(device)(pixels)
    return outputs


def _require_replaceable(folder: Path) -> None:
    """An empty folder, or an earlier export in which nothing was added or changed."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise BadInputError(f"{folder} is not a folder")
    stored = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    digests = stored.get("files") if isinstance(stored, dict) else None
    digests = digests if isinstance(digests, dict) else {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if _CACHES.intersection(name.parts) or (path.is_dir() and not path.is_symlink()):
            continue
        is_known = bool(digests) and path.is_file() and not path.is_symlink()
        if is_known and name.as_posix() == MANIFEST:
            continue
        if not (is_known and digests.get(name.as_posix()) == hashlib.sha256(path.read_bytes()).hexdigest()):
            raise BadInputError(f"{folder} holds {str(name)!r}, which no export wrote as it is; give another folder")
