"""P8: scaled dot-product attention."""

import numpy as np

from ttport.probes import Outcome, Probe, Rig
from ttport.probes.kit import references

probe = Probe("P8", "Attention", "The fused op equals softmax(Q K' / sqrt(d) + mask) V, for any number of keys.")


@probe.case(["default", 300], ["HiFi4+fp32", 300], ["HiFi4", 64], ["LoFi+fp32+approx", 20], tolerance=0.1)
def unmasked(t: Rig, mode: str, keys: int) -> Outcome:
    q, k, v = t.normal(1, 2, 40, 32), t.normal(1, 2, keys, 32), t.normal(1, 2, keys, 32)
    result = t.ttnn.transformer.scaled_dot_product_attention(
        t.up(q), t.up(k), t.up(v), is_causal=False, compute_kernel_config=t.config(mode)
    )
    return result, references.attention(q, k, v)


@probe.sweep(["default", "HiFi4+fp32"], [40, 64], tolerance=0.1)
def masked(t: Rig, mode: str, keys: int) -> Outcome:
    q, k, v = t.normal(1, 2, 40, 32), t.normal(1, 2, keys, 32), t.normal(1, 2, keys, 32)
    mask = np.where(t.uniform(1, 1, 40, keys) < 0.3, -np.inf, t.normal(1, 1, 40, keys))
    result = t.ttnn.transformer.scaled_dot_product_attention(
        t.up(q), t.up(k), t.up(v), attn_mask=t.up(mask), is_causal=False, compute_kernel_config=t.config(mode)
    )
    return result, references.attention(q, k, v, mask)


@probe.sweep(["default", "HiFi4+fp32"], tolerance=0.1)
def causal(t: Rig, mode: str) -> Outcome:
    q, k, v = t.normal(3, 1, 1, 70, 64)
    result = t.ttnn.transformer.scaled_dot_product_attention(
        t.up(q), t.up(k), t.up(v), compute_kernel_config=t.config(mode)
    )
    return result, references.attention(q, k, v, np.triu(np.full((70, 70), -np.inf), 1))


@probe.case(["HiFi4+fp32", 128], ["HiFi2", 64], tolerance=0.1)
def chunked(t: Rig, mode: str, key_chunk: int) -> Outcome:
    q, k, v = t.normal(1, 1, 70, 64), t.normal(1, 1, 200, 64), t.normal(1, 1, 200, 64)
    chunks = t.ttnn.SDPAProgramConfig(
        compute_with_storage_grid_size=(2, 2), q_chunk_size=32, k_chunk_size=key_chunk, exp_approx_mode=False
    )
    result = t.ttnn.transformer.scaled_dot_product_attention(
        t.up(q), t.up(k), t.up(v), is_causal=False, program_config=chunks, compute_kernel_config=t.config(mode)
    )
    return result, references.attention(q, k, v)


if __name__ == "__main__":
    probe.main()
