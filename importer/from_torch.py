"""A torch module's way to an ONNX file whose layers keep their names."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

from ttport.common.files import atomic_write
from ttport.common.kinds import TorchModule

_OPSET = 17


def export_onnx(module: TorchModule, path: Path | str, size: int | Sequence[int], outputs: Sequence[str] = ()) -> Path:
    """Write ``module``, as it is in evaluation, for one NCHW image of ``size``: a side, or (height, width).

    ``outputs`` names its results. The file is a MODEL for every command, and for ``ttport new --from``.
    """
    import torch

    height, width = (size, size) if isinstance(size, int) else size
    example = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(0))
    exported = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of sizes that become constants, which is what a port wants
        # The tracing exporter takes selections that depend on values, and names each node by its module.
        torch.onnx.export(
            module,
            (example,),
            exported,
            input_names=["images"],
            output_names=outputs,
            opset_version=_OPSET,
            dynamo=False,
        )
    with atomic_write(Path(path)) as file:
        file.write(exported.getvalue())
    return Path(path)
