"""Arguments that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttport.models import PORTS
from ttport.rules.errors import BadInputError
from ttport.rules.platforms import CHIPS, DEFAULT_ARCH, DEFAULT_RELEASE

Model = Annotated[str, Argument(help=f"{', '.join(PORTS)}, a .onnx file, or your own port.", show_default=False)]
ScriptArguments = Annotated[list[str] | None, Argument(help="A script's own, after --.", show_default=False)]
Images = Annotated[list[Path] | None, Argument(help="Photos, or folders of them. Default: a bundled portrait.")]
Photo = Annotated[Path | None, Option(help="The photo to run. Default: a bundled portrait.")]
Target = Annotated[str | None, Option(help="emulator, shadow, mock, sim or card. Default: a card, else emulator.")]
Arch = Annotated[str | None, Option(help=f"{' or '.join(CHIPS)}. Default: the card's, else {DEFAULT_ARCH}.")]
Board = Annotated[
    str | None, Option(help="p100, p150, p300, n150 or n300. Default: the card's, else p150, or n150 for wormhole.")
]
Grid = Annotated[str | None, Option(metavar="XxY", help="The compute cores, such as 8x7. Default: the board's.")]
DeviceId = Annotated[int, Option(min=0, help="Which card to open, if there are several.")]
Release = Annotated[str | None, Option(help=f"The ttnn release to emulate. Default: {DEFAULT_RELEASE}.")]
Weights = Annotated[str | None, Option(help="A hub name, a folder or a file. Default: the original's.")]
Size = Annotated[int | None, Option(help="The input's short side in pixels. Default: the original's.")]
Precision = Annotated[Path | None, Option(help="fast, or a plan from ttport tune. Default: the port's own.")]
Config = Annotated[str | None, Option(help="For a .onnx file: a preset's name, or a JSON file of its settings.")]
Outputs = Annotated[
    list[str] | None,
    Option("--output", help="For a .onnx file: a tensor at which the port ends. Give it once for each."),
]
Chips = Annotated[int, Option(min=1, help="How many chips to use, as a mesh.")]
Threshold = Annotated[float | None, Option(min=0, max=1, help="The lowest score. Default: the model's.")]


def require_fitting_options(
    model: str, is_port: bool, arguments: Sequence[str] | None, ports_options: Sequence[object]
) -> None:
    if not is_port and any(given is not None for given in ports_options):
        raise BadInputError(
            "--weights, --size, --precision, --config, --output and --photo are for a port; a script's own go after --"
        )
    if is_port and arguments:
        raise BadInputError(f"{model} is a port, and takes no arguments such as {arguments[0]!r}")
