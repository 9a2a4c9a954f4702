"""Opening ONNX files, and running them or parts of them in ONNX Runtime."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ttport.rules.errors import BadInputError, MissingExtraError

try:
    import onnx as onnx
    import onnxruntime
except ImportError as missing:
    raise MissingExtraError(f'ONNX files need {missing.name}: pip install ".[onnx]"') from None

Model: TypeAlias = onnx.ModelProto
NodeProto: TypeAlias = onnx.NodeProto

MAX_BYTES = 2**31 - 1  # protobuf's limit, with the external data
_OLDEST_OPSET = 7  # that ONNX Runtime runs
_NEWEST_IR = 10  # later ones add only number formats
_QUANTISED = ("QuantizeLinear", "DequantizeLinear", "QLinear", "ConvInteger", "MatMulInteger", "MatMulNBits")


def _parsed(path: Path) -> Model:
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = Model()
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise BadInputError(f"{path} is truncated, or not an ONNX model")
    return model


def load(path: Path) -> Model:
    """With its external data, and its functions written out."""
    from onnx.inliner import inline_local_functions

    model = _parsed(path)
    if quantised := sorted({node.op_type for node in model.graph.node if any(map(node.op_type.count, _QUANTISED))}):
        raise BadInputError(f"{path} is quantised ({', '.join(quantised)}); export the model in floats")
    parts = [path, *(path.parent / name for name in _locations(model))]
    if sum(part.stat().st_size for part in parts if part.is_file()) > MAX_BYTES:
        raise BadInputError(f"{path} and its data are over the limit of 2 GB")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BadInputError(f"cannot read the external data of {path}: {error}") from None
    if opset_of(model) < _OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    return inline_local_functions(model) if model.functions else model


def external_files(path: Path) -> list[str]:
    """Those beside it that hold its weights."""
    return _locations(_parsed(path))


def _locations(model: Model) -> list[str]:
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def opset_of(model: Model) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)


def real_inputs(model: Model) -> list[onnx.ValueInfoProto]:
    """Old files list their weights as inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def reads(node: NodeProto) -> Iterator[str]:
    """Its inputs, and whatever its branches or its loop's body read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)
        yield from (value.name for value in attribute.g.output)


def needed_for(nodes: Sequence[NodeProto], outputs: Iterable[str], given: Collection[str] = ()) -> list[NodeProto]:
    needed, kept = set(outputs) - set(given), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(name for name in reads(node) if name not in given)
    return kept[::-1]


def part_of(
    model: Model,
    inputs: Mapping[str, np.ndarray],
    outputs: Sequence[str],
    constants: Mapping[str, np.ndarray] | None = None,
    nodes: Sequence[NodeProto] | None = None,
) -> Model:
    """What gives ``outputs`` from any tensors like ``inputs``. ``nodes`` replace the model's."""
    constants = constants or {}
    kept = needed_for(model.graph.node if nodes is None else nodes, outputs, {*inputs, *constants})
    read = {name for node in kept for name in reads(node)} | set(outputs)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in read and tensor.name not in constants]
    weights += [onnx.numpy_helper.from_array(values, name) for name, values in constants.items() if name in read]
    declared = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
        for name, values in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs)]
    graph = onnx.helper.make_graph(kept, "part", declared, results, weights)
    ir_version = min(max(model.ir_version, 4), _NEWEST_IR)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=ir_version)


class Runtime:
    """A model in ONNX Runtime, on the CPU."""

    def __init__(self, model: Model, optimised: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the emulator needs the cores
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no base
            raise BadInputError(f"ONNX Runtime cannot open the model: {_cause(error)}") from None
        self._inputs = {value.name: dtype_of(value) for value in real_inputs(model)}
        self._outputs = [value.name for value in model.graph.output]

    def __call__(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        typed = {name: np.ascontiguousarray(inputs[name], dtype) for name, dtype in self._inputs.items()}
        try:
            return dict(zip(self._outputs, self._session.run(self._outputs, typed), strict=True))
        except Exception as error:
            raise BadInputError(f"ONNX Runtime cannot run the model at this size: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]
