"""What the originals in torch share."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from PIL.Image import Image

from ttport.models.port import Result
from ttport.rules.errors import MissingExtraError


def import_transformers() -> Any:
    """Without its logs and progress bars."""
    try:
        import timm  # noqa: F401  (transformers builds some backbones with it)
        import transformers
    except ImportError:
        raise MissingExtraError('the original needs transformers and timm: pip install ".[reference]"') from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


@contextlib.contextmanager
def module_outputs(
    model: Any, wanted: Callable[[str], object], rename: Callable[[str], str] = str
) -> Iterator[dict[str, list[np.ndarray]]]:
    """While it is open, each call of a ``wanted`` submodule adds a copy of its first output, under its new name."""
    kept: dict[str, list[np.ndarray]] = defaultdict(list)

    def keep(name: str, _module: Any, _inputs: Any, output: Any) -> None:
        first = output[0] if isinstance(output, tuple | list) else output
        if hasattr(first, "detach"):
            kept[name].append(first.detach().float().numpy(force=True).copy())

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if wanted(rename(name)):
                hooks.enter_context(module.register_forward_hook(functools.partial(keep, rename(name))))
        yield kept


class TorchOriginal:
    """A port's original, from a module that takes NCHW and returns a dict, and the port's NHWC preprocessing.

    Outputs of three dimensions get a fourth, as the port's sequences ``[batch, 1, length, width]`` have.
    """

    def __init__(self, module: Any, preprocess: Callable[[Image], np.ndarray]) -> None:
        self.module, self.preprocess = module.eval(), preprocess

    def __call__(self, image: Image) -> Result:
        import torch

        with torch.no_grad():
            outputs = self.module(torch.tensor(self.preprocess(image)).permute(0, 3, 1, 2))
        return Result(image.size, {name: (x[:, None] if x.ndim == 3 else x).numpy() for name, x in outputs.items()})

    def layers(self, image: Image, names: Collection[str]) -> Mapping[str, list[np.ndarray]]:
        with module_outputs(self.module, names.__contains__) as kept:
            self(image)
        return kept
