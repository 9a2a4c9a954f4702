"""Which of a file's inputs is the image, at what size, and what the others get."""

from collections.abc import Mapping
from typing import Any

from ttport.importer import onnx_file
from ttport.importer.folder import Feed
from ttport.importer.onnx_file import Model
from ttport.rules.errors import BadInputError

DEFAULT_SIDE = 320
LARGEST_SIDE = 8192


def feed_of(model: Model, size: tuple[int, int] | None, given: Mapping[str, Any]) -> tuple[Feed, list[str]]:
    """``size`` is (height, width). The notes say what was chosen without being given."""
    inputs = onnx_file.real_inputs(model)
    shapes = {value.name: [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim] for value in inputs}
    if strangers := given.keys() - shapes.keys():
        raise BadInputError(f"the model has no input {min(strangers)!r}; it has {', '.join(map(repr, shapes))}")
    images = [name for name, shape in shapes.items() if name not in given and _axes_of(shape)]
    if len(images) != 1:
        listed = ", ".join(f"{name!r} {[side or '?' for side in shape]}" for name, shape in shapes.items())
        raise BadInputError(f"needs one input that is a colour image, and the model has {listed}")
    image, notes = images[0], []
    axes = _axes_of(shapes[image])
    stated = dict(zip(axes, shapes[image], strict=True))
    if stated.get("N", 0) > 1:
        raise BadInputError(f"the model takes batches of {stated['N']}; export it for one image")
    own = stated["H"], stated["W"]
    if size and any(side not in (0, wanted) for side, wanted in zip(own, size, strict=True)):
        raise BadInputError(f"the model's input is fixed at a height of {own[0]} and a width of {own[1]}")
    height, width = size or (own[0] or DEFAULT_SIDE, own[1] or DEFAULT_SIDE)
    if not (min(height, width) > 0 and max(height, width) <= LARGEST_SIDE):
        raise BadInputError(f"each side of the input must be from 1 to {LARGEST_SIDE}, not {height}x{width}")
    if not size and not all(own):
        notes.append(f"The model takes any size, and gets {width}x{height}; --size picks another.")
    others = dict(given)
    for name in sorted(shapes.keys() - {image, *given}):
        others[name] = _usual_values(name, shapes[name], height, width)
        notes.append(f"The input {name!r} gets {others[name]}, so that boxes are in pixels of the network's input.")
    dtypes = {value.name: onnx_file.dtype_of(value).name for value in inputs}
    return Feed(image, axes, height, width, others, dtypes), notes


def _axes_of(shape: list[int]) -> str:
    """Empty if that is no image's shape. An unknown size is 0."""
    if len(shape) not in (3, 4):
        return ""
    if shape[-3] == 3 or (shape[-3] == 0 and shape[-1] != 3):
        return "NCHW"[-len(shape) :]
    return "NHWC"[-len(shape) :] if shape[-1] == 3 else ""


def _usual_values(name: str, shape: list[int], height: int, width: int) -> list[list[int]]:
    """The inputs that RT-DETR's family and PaddleDetection add."""
    usual = {"orig_target_sizes": [width, height], "im_shape": [height, width], "scale_factor": [1, 1]}
    if name not in usual or shape[-1:] != [2]:
        raise BadInputError(f'the input {name!r} is not the image: give its values under "inputs" in a --config file')
    return [usual[name]]
