"""The result of ``ttport verify`` or ``estimate`` as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

from ttport.common.detections import Detections
from ttport.common.files import write_text
from ttport.common.images import draw_boxes, load_image
from ttport.common.text import printable
from ttport.estimator.estimate import REMEDIES, Estimate, Part
from ttport.verify.comparison.layer_report import LayerReport
from ttport.verify.comparison.verdict import HEADERS, Verdict
from ttport.verify.reporting.findings import Findings

MOST_PHOTOS = 12
_PICTURE_SIDE = 640
_PLOTTED_PARTS = 25
_LABEL_LENGTH = 60
_PLOTTED_ERRORS = (1e-5, 10)  # a logarithmic axis has no place for zero or infinity
_RED, _BLUE, _GREY = "#c62828", "#5b8db8", "#333333"


def _embedded(save: Callable[..., object], kind: str) -> str:
    buffer = io.BytesIO()
    save(buffer, format=kind)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f"data:image/{kind};base64,{encoded}"


def _plot(found: LayerReport) -> str:
    figure = Figure((10, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    numbers = np.arange(1, len(found.layers) + 1)
    carried = 100 * np.clip([layer.carried for layer in found.layers], *_PLOTTED_ERRORS)
    own = 100 * np.clip([layer.own for layer in found.layers], *_PLOTTED_ERRORS)
    limit = 100 * found.limit
    axes.bar(numbers, own, color=np.where(own > limit, _RED, _BLUE), label="own error")
    axes.plot(numbers, carried, ".-", color=_GREY, linewidth=1, markersize=3, label="carried forward")
    axes.axhline(limit, color=_RED, linestyle="--", linewidth=1, label="limit on own error")
    axes.set(yscale="log", xlabel="layer, in the order of running", ylabel="relative RMS error, %")
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return _embedded(figure.savefig, "png")


def _drawn(image: Image, found: Detections, labels: Mapping[int, str]) -> str:
    small = image.copy()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    names = [printable(labels.get(label, label)) for label in found.labels]
    captions = [f"{name} {score:.2f}" for name, score in zip(names, found.scores, strict=True)]
    corners = np.sort(found.boxes.reshape(-1, 2, 2), axis=1)  # a faulty port's boxes may be inside out
    boxes = (corners.reshape(-1, 4) * (small.width / image.width)).tolist()
    return _embedded(draw_boxes(small, boxes, captions, found.labels.tolist()).save, "jpeg")


def _interest(verdict: Verdict) -> tuple[bool, float, int]:
    """Photos that fail sort first, then those that agree least, then those with the most detections."""
    return not verdict.outcome.failures, verdict.detections.share, -verdict.detections.count


def write(path: Path, title: str, found: Findings, labels: Mapping[int, str]) -> None:
    by_interest = sorted(found.verdicts.items(), key=lambda item: _interest(item[1]))
    photos = []
    for photo, verdict in by_interest[:MOST_PHOTOS]:
        image = load_image(photo)
        for both_sides in verdict.boxes:
            photos.append((photo.name, verdict.detections, [_drawn(image, boxes, labels) for boxes in both_sides]))
    total = found.total
    _render(
        path,
        "report.html",
        title=title,
        outcome=found.outcome,
        notes=found.notes,
        headers=HEADERS,
        rows=total.rows(),
        detections=total.detections,
        count=len(found.verdicts),
        layers=found.layers,
        plot=_plot(found.layers) if found.layers else None,
        photos=photos,
    )


def write_estimate(path: Path, title: str, summary: Sequence[tuple[str, str]], found: Estimate) -> None:
    breakdowns = found.breakdowns()
    plot = _plot_costs(next(iter(breakdowns.values()))[:_PLOTTED_PARTS])
    _render(path, "estimate.html", title=title, summary=summary, breakdowns=breakdowns, remedies=REMEDIES, plot=plot)


def _plot_costs(parts: Sequence[Part]) -> str:
    figure = Figure((10, 1.2 + 0.25 * len(parts)), dpi=110, layout="constrained")
    axes = figure.subplots()
    for number, bound in enumerate(REMEDIES):
        places = [place for place, part in enumerate(parts) if part.bound == bound]
        if places:
            axes.barh(places, [parts[place].ms for place in places], color=f"C{number}", label=bound)
    names = [printable(part.name)[-_LABEL_LENGTH:] for part in parts]
    axes.set_yticks(range(len(parts)), names, parse_math=False)
    axes.set(xlabel="estimated ms", ylim=(len(parts) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=len(REMEDIES), frameon=False)
    return _embedded(figure.savefig, "png")


def _render(path: Path, template: str, **fields: object) -> None:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=printable)
    write_text(path, pages.get_template(template).render(version=version("ttport"), **fields))
