"""The matrix unit's work, against torch's own count and the emulator's bits."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import ttport.emulator as ttnn
from ttport.common.precision import FIDELITIES
from ttport.common.tensors import download, upload
from ttport.targets import open_device
from ttport.targets.calls import intercepted
from ttport.verify.costs.matrix_work import Work, work_of

pytestmark = pytest.mark.filterwarnings("ignore::ttport.rules.errors.InexactWarning")


def work_in(run):
    found = []
    with intercepted(ttnn, lambda call: found.append(work_of(call))):
        run()
    return sum(found, Work())


def multiply_adds_in(run):
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops() // 2


@pytest.mark.parametrize(
    ("arch", "dtype", "options", "phases"),
    [
        ("blackhole", "float32", {}, 4),
        ("wormhole", "float32", {}, 3),
        ("blackhole", "bfloat16", {}, 2),
        ("blackhole", "bfloat8_b", {}, 1),
        ("blackhole", "bfloat16", {"core_grid": ttnn.CoreGrid(x=2, y=2)}, 1),
    ],
)
def test_a_default_matmul_counts_the_phases_that_give_its_bits(arch, dtype, options, phases, rng):
    device = open_device("emulator", arch=arch)
    a, b = (upload(rng.normal(size=shape), device, dtype) for shape in ((40, 32), (32, 50)))
    assert work_in(lambda: ttnn.matmul(a, b, **options)) == Work(40 * 32 * 50, 40 * 32 * 50 * phases)
    config = ttnn.WormholeComputeKernelConfig(
        math_fidelity=getattr(ttnn.MathFidelity, FIDELITIES[phases - 1]), fp32_dest_acc_en=dtype == "float32"
    )
    explicit = ttnn.matmul(a, b, compute_kernel_config=config, **options)
    np.testing.assert_array_equal(download(ttnn.matmul(a, b, **options)), download(explicit))


def test_attention_counts_both_products():
    q, k = torch.ones(1, 4, 64, 32), torch.ones(1, 4, 96, 32)
    queries, keys = (upload(x, open_device("emulator")) for x in (q, k))
    attend = ttnn.transformer
    whole = multiply_adds_in(lambda: (q @ k.mT).softmax(-1) @ k)
    assert work_in(lambda: attend.scaled_dot_product_attention(queries, keys, keys, is_causal=False)) == Work(
        whole, 2 * whole
    )
    causal = work_in(lambda: attend.scaled_dot_product_attention(queries, queries, queries))
    assert causal.multiply_adds == 4 * int(torch.ones(64, 64).tril().sum()) * 2 * 32


def test_a_transposed_convolution_counts_as_the_one_that_the_device_runs():
    device, weight = open_device("emulator"), torch.ones(32, 24, 2, 2)
    options = {"batch_size": 1, "input_height": 5, "input_width": 6, "in_channels": 32, "out_channels": 24}
    found = work_in(
        lambda: ttnn.conv_transpose2d(
            input_tensor=upload(np.ones((1, 5, 6, 32)), device, layout="row_major"),
            weight_tensor=ttnn.from_torch(weight, ttnn.bfloat16),
            device=device,
            kernel_size=(2, 2),
            stride=(2, 2),
            **options,
        )
    )
    with_zeros_between = torch.ones(1, 32, 9, 11)
    expected = multiply_adds_in(lambda: functional.conv2d(with_zeros_between, weight.transpose(0, 1), padding=1))
    assert found == Work(expected, 4 * expected)
