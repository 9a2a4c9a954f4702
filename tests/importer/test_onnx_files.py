"""ONNX files as users save them, and those that cannot be ported."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.command_line import in_process

from ttport.common.images import load_image, sample_photo
from ttport.models.run import Job, Session
from ttport.rules.errors import BadInputError
from ttport.targets import resolve

WEIGHT = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float16)


def model(*later, opset=13, dtype=np.float32, size=(32, 32), name="stem", output="y"):
    """A convolution and a ReLU give "y". ``later`` nodes may follow."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Conv", ["x", f"{name}.weight"], ["sums"], name, kernel_shape=[3, 3], pads=[1] * 4),
        helper.make_node("Relu", ["sums"], ["y"]),
        *later,
    ]
    inputs = [helper.make_tensor_value_info("x", kind, [1, 3, *size])]
    weights = [numpy_helper.from_array(WEIGHT.astype(dtype), f"{name}.weight")]
    outputs = [helper.make_tensor_value_info(output, kind, None)]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def saved(proto, path, **options):
    onnx.save(proto, path, **options)
    return path


def output_of(path, size=None):
    port = Job.of(str(path), None, size, None).load()
    (values,) = Session(port, resolve("emulator").open())(load_image(sample_photo())).outputs.values()
    return values


@pytest.mark.parametrize(
    ("proto", "options", "size"),
    [
        (model(opset=6), {}, None),
        (model(opset=21), {}, None),
        (model(dtype=np.float16), {}, None),
        (model(size=("height", "width")), {}, 32),
        (model(), {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}, None),
    ],
    ids=["old opset", "new opset", "float16", "dynamic size", "external data"],
)
def test_a_form_of_the_file_gives_the_same_bits(proto, options, size, tmp_path):
    expected = output_of(saved(model(), tmp_path / "plain.onnx"))
    assert expected.any()
    np.testing.assert_array_equal(output_of(saved(proto, tmp_path / "other.onnx", **options), size), expected)


def test_changed_external_data_is_not_taken_from_the_cache(tmp_path):
    path = saved(model(), tmp_path / "a.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    before = output_of(path)
    (tmp_path / "weights.bin").write_bytes((2 * WEIGHT.astype(np.float32)).tobytes())
    np.testing.assert_allclose(output_of(path), 2 * before, rtol=1e-6)


def test_all_unsupported_nodes_are_listed_at_once(tmp_path):
    later = helper.make_node("Hardmax", ["y"], ["z"], "winner"), helper.make_node("LRN", ["z"], ["w"], "local", size=3)
    with pytest.raises(BadInputError, match=r"(?s)winner.*local"):
        in_process("verify", saved(model(*later, output="w"), tmp_path / "a.onnx"))


def test_an_option_ends_the_port_before_an_unsupported_node(tmp_path):
    path = saved(model(helper.make_node("Hardmax", ["y"], ["z"]), output="z"), tmp_path / "a.onnx")
    assert in_process("verify", path, "--target=emulator", "--output=y").exit_code == 0


def test_a_bad_file_gets_its_cause_and_leaves_no_folder(tmp_path):
    whole = model().SerializeToString()
    scale = helper.make_node("Constant", [], ["s"], value=helper.make_tensor("s", TensorProto.FLOAT, [], [1]))
    quantised = model(scale, helper.make_node("QuantizeLinear", ["y", "s"], ["z"]), output="z")
    causes = {whole[:300]: "truncated", b"": "truncated", quantised.SerializeToString(): "quantised"}
    for content, cause in causes.items():
        (tmp_path / "bad.onnx").write_bytes(content)
        with pytest.raises(BadInputError, match=cause):
            in_process("new", tmp_path / "mine", "--from", tmp_path / "bad.onnx")
        assert not (tmp_path / "mine").exists()


def test_boxes_are_never_guessed(tmp_path):
    path = saved(model(), tmp_path / "a.onnx")
    with pytest.raises(BadInputError, match="give --config"):
        in_process("detect", path, "--target=emulator")
    (config := tmp_path / "config.json").write_text(json.dumps({"decoder": "yolox", "labels": "coco"}))
    with pytest.raises(BadInputError, match="needs a preset, or all of"):
        in_process("detect", path, "--config", config)


def test_a_layers_name_stays_text(tmp_path):
    name = 'class.層.$0 {x} @1 \\ ")\nraise SystemExit(7)#'
    path = saved(model(name=name), tmp_path / "a.onnx")
    assert in_process("verify", path, "--target=emulator", "--layers").exit_code == 0
    assert in_process("export", path, tmp_path / "out", "--target=emulator").exit_code == 0
