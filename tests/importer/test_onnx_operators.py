"""Forms that exporters write for detectors, each against torch or ONNX Runtime."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from support.command_line import in_process

from ttport.common.images import load_image, sample_photo
from ttport.importer import export_onnx
from ttport.models.run import Job, Session
from ttport.rules.errors import BadInputError


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def outputs_of(path, device):
    """The port's first, and the original's."""
    port, photo = Job.of(str(path), None, None, None).load(), load_image(sample_photo())
    name = next(iter(port.output_shapes))
    return Session(port, device)(photo).outputs[name], port.original()(photo).outputs[name]


def assigning(where, value):
    def assign(x):
        y = x * 2
        y[where] = value(x[where])
        return y

    return assign


def into_zeros(x):
    y = torch.zeros(1, 3, 12, 10)
    y[:, :, 2:10] = x
    return y


EXACT = {
    "columns": assigning(np.s_[..., :2], torch.neg),
    "one channel": assigning(np.s_[:, 1], torch.neg),
    "a window": assigning(np.s_[:, 1:, 2:5, 3:7], torch.neg),
    "every other row, a constant": assigning(np.s_[:, :, ::2], lambda x: 0.5),
    "into zeros": into_zeros,
    "nan_to_num": lambda x: torch.nan_to_num((x > 0.3).float() / (x > 0.6).float(), nan=5.0, posinf=7.0),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_assignment_or_a_test_is_exact(name, device, tmp_path):
    found, expected = outputs_of(export_onnx(Lambda(EXACT[name]), tmp_path / "a.onnx", (8, 10)), device)
    np.testing.assert_array_equal(found, expected)


def attending(mask):
    return Lambda(lambda x: torch.nn.functional.scaled_dot_product_attention(x, x * 2, -x, mask))


@pytest.mark.parametrize("mask", [torch.ones(8, 8), torch.ones(8, 8).tril()], ids=["hiding nothing", "causal"])
def test_torchs_attention_with_a_mask(mask, device, tmp_path):
    found, expected = outputs_of(export_onnx(attending(mask.bool()), tmp_path / "a.onnx", (8, 10)), device)
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_a_row_that_a_mask_hides_whole_is_refused(tmp_path):
    path = export_onnx(attending(torch.ones(8, 8).tril(-1).bool()), tmp_path / "a.onnx", (8, 10))
    with pytest.raises(BadInputError, match="hides whole"):
        in_process("verify", path, "--target=emulator")


def test_onnxs_own_attention(device, tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["v"]), helper.make_node("Attention", ["x", "x", "v"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, 8, 10]) for name in "xy")
    graph = helper.make_graph(nodes, "test", [x], [y])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10), tmp_path / "a.onnx")
    np.testing.assert_allclose(*outputs_of(tmp_path / "a.onnx", device), rtol=0.01)


def test_scores_beside_a_large_bias_keep_their_order(device, tmp_path):
    head = torch.nn.Linear(10, 1).requires_grad_(False)
    head.weight.fill_(0.002)
    head.bias.fill_(-4.6)
    best = torch.nn.Sequential(head, Lambda(lambda scores: scores.flatten(1).topk(12).values))
    found, expected = outputs_of(export_onnx(best, tmp_path / "a.onnx", (8, 10)), device)
    np.testing.assert_allclose(found, expected, atol=3e-5)  # a sum of 11 bits would be 0.002 off


def test_two_classes_after_a_leaky_pointwise_convolution(device, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 2, 1), torch.nn.LeakyReLU(0.1), Lambda(lambda x: (x * 8).softmax(1))
    found, expected = outputs_of(export_onnx(torch.nn.Sequential(*layers), tmp_path / "a.onnx", (8, 10)), device)
    np.testing.assert_allclose(found, expected, rtol=0.01)
