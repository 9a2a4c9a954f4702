"""Building a model's layers by name: each finds its weights and its precision under the checkpoint's own name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ttport.common.attention import MultiHeadAttention
from ttport.common.conv import Conv2d
from ttport.common.deformable_attention import DeformableAttention
from ttport.common.linear import Linear
from ttport.common.norm import LayerNorm
from ttport.common.precision import Plan, Precision
from ttport.common.tensors import Device, Tensor
from ttport.common.weights import fold_batch_norm

Value = TypeVar("Value")
Observer = Callable[[str, Any], None]  # gets a stage's name and its tensor or FeatureMap, as the model runs


@dataclass(frozen=True)
class Scope:
    device: Device
    weights: Mapping[str, np.ndarray]
    plan: Plan
    observer: Observer | None = None
    name: str = ""

    def __truediv__(self, child: str | int) -> "Scope":
        return dataclasses.replace(self, name=f"{self.name}.{child}".lstrip("."))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.weights[(self / name).name]

    def __contains__(self, child: str | int) -> bool:
        prefix = f"{(self / child).name}."
        return any(name.startswith(prefix) for name in self.weights)

    def numbered(self) -> list["Scope"]:
        """The children 0, 1, 2 and so on that the checkpoint has."""
        children = [self / 0]
        while len(children) in self:
            children.append(self / len(children))
        return children

    @property
    def precision(self) -> Precision:
        return self.plan[self.name]

    def tap(self, value: Value) -> Value:
        """Mark ``value`` as this scope's output, to be compared with the original's."""
        if self.observer:
            self.observer(self.name, value)
        return value

    def parameters(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self["weight"], self.weights.get(f"{self.name}.bias")

    def linear(self, relu: bool = False) -> Linear:
        return Linear(self.device, *self.parameters(), relu=relu, precision=self.precision)

    def conv(self, norm: "Scope | None" = None, **options: Any) -> Conv2d:
        """With the batch norm that follows it folded in."""
        parameters = fold_batch_norm(self.weights, self.name, norm.name) if norm else self.parameters()
        return Conv2d(self.device, *parameters, precision=self.precision, **options)

    def layer_norm(self, epsilon: float = 1e-5) -> LayerNorm:
        return LayerNorm(self.device, *self.parameters(), epsilon=epsilon, precision=self.precision)

    def mlp(self) -> Callable[[Tensor], Tensor]:
        """The linear layers under ``layers``, with a ReLU after all but the last."""
        *hidden, last = (self / "layers").numbered()
        return sequence(*(layer.linear(relu=True) for layer in hidden), last.linear())

    def attention(self, heads: int) -> MultiHeadAttention:
        names = ("q_proj", "k_proj", "v_proj", "o_proj" if "o_proj" in self else "out_proj")
        q, k, v, out = ((self / name).parameters() for name in names)
        return MultiHeadAttention(self.device, q, k, v, out, heads=heads, precision=self.precision)

    def deformable_attention(self, heads: int, levels: int = 1) -> DeformableAttention:
        names = ("sampling_offsets", "attention_weights", "value_proj", "output_proj")
        offsets, weights, value, out = ((self / name).parameters() for name in names)
        return DeformableAttention(
            self.device, offsets, weights, value, out, heads=heads, levels=levels, precision=self.precision
        )


def sequence(*layers: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: functools.reduce(lambda value, layer: layer(value), layers, x)
