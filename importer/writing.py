"""Writing an imported port's folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

from ttport.common.text import printable
from ttport.importer import onnx_file
from ttport.importer.feeding import feed_of
from ttport.importer.folder import FORMAT, GRAPH, ORIGINAL, SELECTION, WEIGHTS
from ttport.importer.program import lowered
from ttport.importer.source import source_of
from ttport.importer.tracing import selection_of, static_part


class Written(NamedTuple):
    notes: list[str]  # what was chosen without being given
    takes_bytes: bool


def write_port(
    file: Path,
    folder: Path,
    name: str,
    size: tuple[int, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] = (),
) -> Written:
    """Into an empty folder. ``name`` is an identifier, and ``size`` is (height, width)."""
    model = onnx_file.load(file)
    feed, notes = feed_of(model, size, inputs or {})
    part = static_part(model, feed, outputs)
    program = lowered(part, feed)
    if part.selection:
        node = f"{part.selection.op_type} {part.selection.name or part.selection.output[0]!r}"
        ends = ", ".join(map(repr, part.outputs))
        notes.append(printable(f"The model is cut before {node}, which selects by value. The port ends at {ends}."))
        if not outputs:
            (folder / SELECTION).write_bytes(selection_of(part, feed).SerializeToString())
    facts = {
        "format": FORMAT,
        "feed": asdict(feed),
        "input_fold": program.input_fold,
        "outputs": program.output_shapes,
        "selections": program.selections,
        "layers": program.twins,
        "notes": notes,
    }
    source = source_of(program, name.title().replace("_", ""))
    (folder / f"{name}_port.py").write_text(source, "utf-8")
    (folder / GRAPH).write_text(json.dumps(facts, indent=1) + "\n", "utf-8")
    (folder / WEIGHTS).write_bytes(safetensors.numpy.save(dict(program.weights)))
    (folder / ORIGINAL).write_bytes(model.SerializeToString())
    return Written(notes, program.takes_bytes)
