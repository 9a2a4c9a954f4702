"""On the case that shows each rule, its helper gives the right value or a clear refusal.

Run it with --tt-target sim or card to prove that on real ttnn.
"""

import contextlib

import numpy as np
import pytest

from ttport.common import (
    attention,
    boxes,
    conv,
    gather,
    grid_sample,
    linear,
    memory,
    norm,
    padding,
    pool,
    sampler,
    tensors,
    topk,
)
from ttport.common.deformable_attention import multi_scale_deformable_attention
from ttport.common.metrics import compare
from ttport.common.nms import device_nms
from ttport.common.tensors import download
from ttport.emulator.events import collecting_inexact
from ttport.probes import Rig
from ttport.probes.kit import references, results, runner
from ttport.probes.kit.emulation import emulate
from ttport.probes.kit.probe import built_in
from ttport.rules.catalogue import RULES
from ttport.rules.errors import BadInputError, TTPortError
from ttport.rules.platforms import PLATFORMS
from ttport.targets import Emulator, api, open_device, platform_of
from ttport.targets.child import in_child
from ttport.targets.transfer import to_numpy
from ttport.verify.costs.device_counts import counted
from ttport.verify.lint.broken_rules import watching_rules

REMEDIES = {}


def remedy(*ids, within=0.0):
    return lambda function: REMEDIES.update(dict.fromkeys(ids, (function, within))) or function


def refused(message, call):
    with pytest.raises(BadInputError, match=message):
        call()
    return np.zeros(1), np.zeros(1)


@remedy("attention-mask-padding", within=0.004)
def masked_attention(t):
    q, k, v = t.normal(3, 1, 2, 40, 32)
    mask = np.where(t.uniform(1, 1, 40, 40) < 0.3, -np.inf, t.normal(1, 1, 40, 40))
    return attention.attention(t.up(q), t.up(k), t.up(v), t.up(mask)), references.attention(q, k, v, mask)


@remedy("attention-key-padding", within=0.004)
def attention_with_dirty_keys(t):
    q, k, v = t.normal(3, 1, 2, 40, 32)
    return attention.attention(t.up(q), t.dirty(k, np.nan), t.up(v)), references.attention(q, k, v)


@remedy("attention-approximates", within=0.004)
def long_attention(t):
    q, k, v = t.normal(1, 2, 40, 32), *t.normal(2, 1, 2, 300, 32)
    return attention.attention(t.up(q), t.up(k), t.up(v)), references.attention(q, k, v)


@remedy("softmax-infinite-padding", "softmax-defaults", within=0.003)
def softmax(t):
    x = t.normal(1, 1, 40, 300, scale=2)
    return norm.softmax(t.dirty(x, np.inf)), references.softmax(x)


@remedy("softmax-zero-padding", within=0.003)
def softmax_of_negatives(t):
    x = t.normal(2, 1, 1, 49, 8, mean=-100)
    return norm.softmax(t.ttnn.transpose(t.up(x), -2, -1)), references.softmax(x.swapaxes(-2, -1))


def convolved(t, channels, size, kernel, stride):
    x, weight = t.normal(1, *size, channels), t.normal(channels, channels, kernel, kernel, scale=0.1)
    layer = conv.Conv2d(t.device, weight, stride=stride, padding=kernel // 2)
    return layer(conv.FeatureMap.upload(x, t.device)).download(), references.conv2d(x, weight, stride, kernel // 2)


@remedy("conv-defaults", within=0.003)
def convolution(t):
    return convolved(t, 64, (9, 11), 3, 1)


@remedy("conv-fold-adds-pixels", within=0.003)
def patches_of_height_shards(t):
    x, weight = t.normal(1, 8, 8, 32), t.normal(32, 32, 2, 2, scale=0.1)
    shards = t.ttnn.to_memory_config(t.up(references.flat(x)), t.shards("HEIGHT", (32, 32), (2, 1)))
    features = conv.FeatureMap(shards, 1, 8, 8)
    return conv.Conv2d(t.device, weight, stride=2)(features).download(), references.conv2d(x, weight, 2, 0)


@remedy("conv-narrow-row-shards", within=0.003)
def pointwise_of_row_shards(t):
    x, weight = t.normal(1, 8, 12, 16), t.normal(32, 16, 1, 1, scale=0.2)
    shards = t.ttnn.to_memory_config(t.up(references.flat(x), layout="row_major"), t.shards("HEIGHT", (48, 16), (2, 1)))
    features = conv.FeatureMap(shards, 1, 8, 12)
    return conv.Conv2d(t.device, weight)(features).download(), references.conv2d(x, weight, 1, 0)


@remedy("reshard-row-widths")
def wider_row_shards(t):
    x = t.normal(1, 1, 80, 16)
    shards = t.ttnn.to_memory_config(t.up(x, layout="row_major"), t.shards("HEIGHT", (40, 16), (2, 1)))
    return t.ttnn.to_memory_config(memory.interleaved(shards), t.shards("HEIGHT", (32, 32), (3, 1))), x


@remedy("conv-idle-cores", within=0.003)
def wide_convolution_of_one_tile(t):
    neighbours = [t.up(np.ones((32, 512))) for _ in range(40)][1::2]
    outcome = convolved(t, 512, (8, 8), 1, 2)
    assert all((download(x) == 1).all() for x in neighbours)
    return outcome


@remedy("pool-narrow-shards", "pool-into-tiles")
def pool_of_a_small_image(t):
    x = t.normal(1, 12, 15, 48)
    first, _ = (pool.max_pool2d(conv.FeatureMap.upload(x, t.device), 3, 2, 1) for _ in range(2))
    return first.download(), references.windows(x, 3, 2, 1, fill=-np.inf).max((-1, -2))


@remedy("pad-float32-value", "pad-single-core")
def pad(t):
    x = t.normal(1, 2, 20, 50, dtype="float32")
    padded = padding.pad(t.up(x, "float32", "row_major"), (0, 0, 15, 6), 1.5)
    return padded, np.pad(x, [(0, 0), (0, 0), (0, 15), (0, 6)], constant_values=1.5)


@remedy("conv-slice-reads-all", within=0.003)
def convolution_of_four_rows(t):
    return convolved(t, 32, (4, 20), 7, 1)


@remedy("pad-empty-tensor")
def pad_nothing(t):
    return padding.pad(t.up(np.zeros((1, 1, 0, 32))), (0, 0, 2, 0), 7), np.full((1, 1, 2, 32), 7)


@remedy("split-deals-tiles")
def second_half(t):
    x = t.normal(64, 100)
    return tensors.narrow(t.up(x), -1, 50, 50), x[:, 50:]


def sharded(t, x, memory_config, dtype="bfloat16", layout="tile"):
    return t.ttnn.to_memory_config(t.up(x, dtype, layout), memory_config)


@remedy("concat-partial-shards")
def join_shards(t):
    parts = t.normal(2, 1, 1, 64, 96)
    return tensors.concat([sharded(t, x, t.shards("BLOCK", (32, 64))) for x in parts], 3), np.concatenate(parts, 3)


@remedy("slice-row-major-shards")
def part_of_sharded_rows(t):
    x = t.normal(1, 1, 100, 200)
    return tensors.narrow(sharded(t, x, t.shards("HEIGHT", (25, 200)), layout="row_major"), 3, 0, 128), x[..., :128]


@remedy("fill-column-major-shards")
def clear_padding_of_blocks(t):
    x = t.normal(1, 1, 100, 256)
    return tensors.zero_padding(sharded(t, x, t.shards("BLOCK", (64, 128), order="COL"))), x


@remedy("idle-block-columns")
def interleave_blocks(t):
    x = t.normal(1, 1, 126, 64)
    return memory.interleaved(sharded(t, x, t.shards("BLOCK", (64, 32), (3, 2)))), x


@remedy("overhanging-row-shards")
def interleave_overhanging_rows(t):
    x = t.normal(1, 1, 130, 40, dtype="float32")
    whole = memory.interleaved(sharded(t, x, t.shards("BLOCK", (65, 32), order="COL"), "float32", "row_major"))
    return t.ttnn.reshape(whole, (2, 5, 13, 40)), x.reshape(2, 5, 13, 40)


@remedy("block-format-extremes", within=0.01)
def least_of_bfloat8(t):
    x = t.normal(1, 1, 40, 50)
    return t.ttnn.min(tensors.cast(t.up(x, "bfloat8_b"), "bfloat16"), 2, True), x.min(2, keepdims=True)


@remedy("group-norm-padding", within=0.003)
def group_norm(t):
    x, weight, bias = t.normal(1, 1, 40, 64, mean=2), t.normal(64), t.normal(64)
    groups = x.reshape(40, 2, 32)
    expected = (groups - groups.mean((0, 2), keepdims=True)) / np.sqrt(groups.var((0, 2), keepdims=True) + 1e-5)
    return norm.GroupNorm(t.device, weight, bias, groups=2)(t.up(x)), expected.reshape(x.shape) * weight + bias


@remedy("dirty-padding")
def zero_padding(t):
    cleaned = tensors.zero_padding(t.ttnn.exp(t.up(np.zeros((20, 20)))))
    return to_numpy(cleaned, padded=True), np.pad(np.ones((20, 20)), (0, 12))


@remedy("block-format-padding", within=0.01)
def cast_to_block_format(t):
    x = t.normal(20, 20)
    return tensors.cast(t.dirty(x, 1000.0), "bfloat8_b"), x


@remedy("uint16-cast-rounds")
def cast_to_uint16(t):
    return tensors.cast(t.up(np.array([[1.5, 2.75, 0.75]])), "uint16"), np.array([[1, 2, 0]])


@remedy("bitcast-cuts-float32")
def bits_as_floats(t):
    x = t.normal(32, 32, dtype="float32").astype(np.float32)
    bits = to_numpy(t.up(x.view(np.int32), "int32"))
    return bits.astype(np.int32).view(np.float32), x


@remedy("nan-becomes-infinity")
def upload_nan(t):
    return refused("NaN", lambda: tensors.upload(np.full((40, 50), np.nan), t.device))


@remedy("fused-hardswish-is-dropped", within=0.01)
def hardswish_apart(t):
    x = t.normal(40, 50)
    return t.ttnn.hardswish(t.ttnn.add(t.up(x), t.up(x))), 2 * x * (x / 3 + 0.5).clip(0, 1)


@remedy("logic-on-mixed-formats")
def predicate_in_the_values_format(t):
    choice, x = t.normal(40, 50) > 0, t.normal(40, 50)
    predicate = tensors.cast(t.up(choice, "bfloat8_b"), "bfloat16")
    return t.ttnn.where(predicate, t.up(x), t.up(-x)), np.where(choice, x, -x)


@remedy("integer-remainder-by-scalar")
def tensor_as_divisor(t):
    x = t.random.randint(-999, 999, (40, 50))
    with collecting_inexact():  # it is recorded on one platform only
        return t.ttnn.remainder(t.up(x, "int32"), t.up(np.full((1, 1), 9), "int32")), x % 9


@remedy("scalar-is-rounded")
def thresholds(t):
    x = np.tile(1 - np.arange(32) / 256, (32, 1))
    calls = [(op, limit) for op in ("lt", "le", "gt", "ge") for limit in (0.99, 0.987, 0.98828125)]
    found = [download(tensors.compare(t.up(x), op, limit)) for op, limit in calls]
    return np.stack(found), np.stack([getattr(x, f"__{op}__")(limit) for op, limit in calls])


@remedy("float32-permute")
def permute(t):
    x, orders = t.normal(2, 3, 20, 50, dtype="float32"), [(0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0)]
    found = [download(tensors.permute(t.up(x, "float32", "row_major"), order)).ravel() for order in orders]
    return np.stack(found), np.stack([x.transpose(order).ravel() for order in orders])


@remedy("float32-concat")
def concat(t):
    parts = t.normal(2, 1, 1, 21, 5, dtype="float32")
    return tensors.concat([t.up(part, "float32", "row_major") for part in parts], -1), np.concatenate(parts, -1)


@remedy("float32-max")
def row_max(t):
    x = t.normal(1, 2, 70, 100, dtype="float32")
    return topk.top_values(t.up(x, "float32")), x.max(-1, keepdims=True)


@remedy("wormhole-cancellation", within=0.001)
def cancellation(t):
    a, b = np.zeros((32, 64)), np.zeros((64, 32))
    a[:, [0, 8, 32, 40, 48]] = (1 + 2**-7) * 2**-9, 2**-9, 1, -1, 1
    b[[0, 8, 32, 40, 48]] = np.array([[-1 - 2**-7, 1 + 2**-6, 1, 1, 1]]).T
    return linear.matmul(t.up(a), t.up(b)), a @ b


@remedy("bfloat16-accumulator", within=0.002)
def matmul(t):
    a, b = t.normal(70, 250), t.normal(250, 50)
    return linear.matmul(t.up(a), t.up(b)), a @ b


@remedy("pool-float32")
def pool_float32(t):
    x = t.normal(2, 9, 11, 40, dtype="float32")
    pooled = pool.max_pool2d(conv.FeatureMap.upload(x, t.device, "float32"), 3, 1, 1)
    return pooled.download(), references.windows(x, 3, 1, 1, fill=-np.inf).max((-1, -2))


@remedy("sort-ties", "topk-float32")
def tied_top_k(t):
    x = t.rounded(t.random.randint(0, 8, (3, 100)) / 7, "float32")
    values, indices = topk.topk(t.up(x, "float32"), 20)
    np.testing.assert_array_equal(download(values), -np.sort(-x)[:, :20])
    return indices, np.argsort(-x, kind="stable")[:, :20]


@remedy("gather-row-major")
def wide_gather(t):
    x, index = t.normal(1, 1, 4, 2048), t.random.randint(0, 2048, (1, 1, 4, 2048))
    found = gather.gather(t.up(x, layout="row_major"), t.up(index, "uint32", "row_major"))
    return found, np.take_along_axis(x, index, -1)


@remedy("embedding-l1-index")
def narrow_rows(t):
    table, index = t.normal(50, 5), t.random.randint(0, 50, (8, 63))
    in_l1 = t.ttnn.to_memory_config(t.up(index, "uint32", "row_major"), t.ttnn.L1_MEMORY_CONFIG)
    return gather.rows(t.up(table, layout="row_major"), in_l1), table[index]


@remedy("bfloat16-coordinates")
def bfloat16_boxes(t):
    return refused("float32", lambda: boxes.box_iou(*[t.up(3000 + t.uniform(1, 50, 4))] * 2))


@remedy("matmul-rounds-coordinates")
def select(t):
    x, picks = t.wide(1, 1, 4, 50, dtype="float32", exponents=(-90, 127)), np.eye(50)[t.random.permutation(50)]
    return gather.select(t.up(x, "float32"), t.up(picks[None, None], "float32")), x @ picks


@remedy("nms-rounds")
def chain(t):
    chained = np.arange(100)[None, :, None] * [4, 0, 4, 0] + [0, 0, 10, 10]
    (kept,) = device_nms(t.up(chained, "float32"), t.up(-np.arange(100)[None], "float32"), 0.3).read()
    assert not kept.converged
    return kept.indices, np.arange(0, 100, 2)


@remedy("bfloat16-grid")
def bfloat16_grid(t):
    x, grid = t.up(np.ones((1, 4, 4, 32)), layout="row_major"), t.up(np.zeros((1, 2, 2, 2)), layout="row_major")
    return refused("float32", lambda: grid_sample.grid_sample(x, grid))


@remedy("grid-sample-float32-input", "grid-sample-weights", within=0.0001)
def float32_samples(t):
    x, grid = t.normal(1, 53, 53, 32, dtype="float32"), t.uniform(1, 8, 8, 2, dtype="float32", low=-1, high=1)
    return sampler.precise_sample(*(t.up(a, "float32", "row_major") for a in (x, grid))), references.grid_sample(
        x, grid
    )


@remedy("grid-sample-whole-pixels", "grid-sample-nearest", "grid-sample-channels")
def whole_pixels(t):
    x = t.normal(1, 53, 53, 80)
    return grid_sample.warp_affine(t.up(x, layout="row_major"), [1, 0, 0, 0, 1, 0]), x


@remedy("fused-deformable-attention", within=0.003)
def attended_samples(t):
    x, locations = t.normal(1, 53, 53, 32), t.uniform(1, 32, 4, 2, dtype="float32")
    weights = t.rounded(references.softmax(t.normal(1, 32, 4)), "bfloat16")
    found = multi_scale_deformable_attention(
        t.up(x.reshape(1, -1, 1, 32), layout="row_major"),
        [(53, 53)],
        t.up(locations[:, :, None, None], "float32", "row_major"),
        t.up(weights[:, :, None, None], layout="row_major"),
    )
    return found, (references.grid_sample(x, 2 * locations - 1) * weights[..., None]).sum(2)


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_helper_avoids_the_fault(rule, platform, tt_target, device):
    if tt_target.name == "emulator":
        device = Emulator(platform).open()
    elif platform != tt_target.platform:
        pytest.skip(f"the target is {tt_target}")
    function, within = REMEDIES[rule.id]
    found, expected = function(Rig(device, rule.id))
    errors = compare(found if isinstance(found, np.ndarray) else download(found), expected)
    assert not errors.bad_values
    assert errors.rrmse <= within


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.verdict != "lossy"], ids=lambda rule: rule.id)
def test_known_defect(rule, tt_target, request):
    """A strict expected failure: once ttnn fixes the defect this passes, which fails the run."""
    probe = built_in()[rule.probe]
    if not tt_target.has_values or not rule.applies(tt_target.platform):
        pytest.skip(f"the rule does not apply to {tt_target}")
    if tt_target.name == "emulator":  # it has no defects of its own, so the simulator's recording stands in
        platform = tt_target.platform if tt_target.platform in probe.recorded_on else probe.recorded_on[0]
        score = results.recordings(platform)[rule.probe].cases[rule.case]
    elif rule.verdict == "crashed":
        pytest.skip("it would end this process; ttport probe runs it in another")
    else:
        case = probe.cases[rule.case]
        score = results.score(case, runner.run_case(case, request.getfixturevalue("tt_device")), tt_target)
    if score.verdict == "not measured":
        pytest.skip(score.message)
    request.applymarker(pytest.mark.xfail(reason=rule.avoid, strict=True))
    assert score.verdict in ("exact", "lossy")


def rules_broken_by(run, device):
    """As ``check`` and ``verify`` find them. The emulator's own errors and warnings count too."""
    named = ""
    with collecting_inexact() as inexact, watching_rules(api(device)) as breaches:
        try:
            run()
        except TTPortError as error:
            named = str(error)
    named += " ".join(map(str, inexact))
    return {breach.rule_id for breach in breaches} | {rule.id for rule in RULES if f"(rule {rule.id})" in named}


def run_case(rule, device):
    case = built_in()[rule.probe].cases[rule.case]
    return case.experiment(Rig(device, case.name), *case.arguments)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.id)
def test_a_rule_fires_in_the_emulator_and_not_on_its_remedy(rule):
    platform = next(platform for platform in PLATFORMS if rule.applies(platform))
    device = Emulator(platform).open()
    case = built_in()[rule.probe].cases[rule.case]
    if rule.in_emulator in ("refuses too", "does not model the op"):
        assert emulate(case, platform) == {"refuses too": "refused"}.get(rule.in_emulator, "not modelled")
    elif rule.ops or rule.in_emulator == "warns":
        assert rule.id in rules_broken_by(lambda: case.run(device), device)
    else:  # no one call shows it, so the emulator's values must
        measured = case.run(device)
        assert results.score(case, runner.Raw(measured), Emulator(platform)).verdict == rule.verdict
    assert rule.id not in rules_broken_by(lambda: REMEDIES[rule.id][0](Rig(device, rule.id)), device)


NEEDS_VALUES = {"softmax-infinite-padding", "attention-key-padding", "softmax-zero-padding"}


def on_the_mock_device(arch):
    device = open_device("mock", arch=arch)
    for rule in RULES:
        if (
            rule.ops
            and rule.id not in NEEDS_VALUES
            and rule.applies(platform_of(device))
            and arch in (rule.arch, "blackhole")
        ):
            with counted(api(device), "NO_DISPATCH"):
                by_case = rules_broken_by(lambda rule=rule: run_case(rule, device), device)
                by_remedy = rules_broken_by(lambda rule=rule: remedy_without_values(rule, device), device)
            yield rule.id, (rule.id in by_case, rule.id in by_remedy)


def remedy_without_values(rule, device):
    with contextlib.suppress(AssertionError):  # every value is zero here
        REMEDIES[rule.id][0](Rig(device, rule.id))


@pytest.mark.mock
@pytest.mark.parametrize("arch", ["blackhole", "wormhole"])
def test_a_rule_fires_on_real_ttnn_and_not_on_its_remedy(arch):
    found = dict(in_child(on_the_mock_device, arch))
    assert found
    assert found == dict.fromkeys(found, (True, False))
