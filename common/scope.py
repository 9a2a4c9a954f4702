"""C31: building layers by name. Each finds its weights and its precision under the checkpoint's own name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

import numpy as np

from ttport.common import activations
from ttport.common.activations import Activation
from ttport.common.attention import MultiHeadAttention
from ttport.common.conv import Conv2d, ConvOptions
from ttport.common.conv_transpose import ConvTranspose2d
from ttport.common.deformable_attention import DeformableAttention
from ttport.common.feature_map import FeatureMap
from ttport.common.linear import Linear
from ttport.common.maps import SqueezeExcitation
from ttport.common.norm import GroupNorm, LayerNorm, PreciseLayerNorm
from ttport.common.precision import Plan, Precision
from ttport.common.tensors import Device, Tensor, upload
from ttport.common.weights import fold_batch_norm
from ttport.common.window import Sizes

if TYPE_CHECKING:
    from typing_extensions import Unpack

Stage = Tensor | FeatureMap
Value = TypeVar("Value")
Built = TypeVar("Built", bound=Callable[..., Stage])
Tapped = TypeVar("Tapped", bound=Stage)


class Layer(NamedTuple):
    """How a layer's output relates to the original's modules."""

    name: str
    module: str  # the one whose output it is: a batch norm, where one is folded in
    activation: Activation | None = None  # that is fused in after that module


Observer = Callable[[str, Stage], None]  # gets a stage's name and its value, as the model runs
Inspector = Callable[[Layer, Stage], None]  # gets the same for every stage, and every layer that a Scope built


@dataclass(frozen=True)
class Scope:
    device: Device
    weights: Mapping[str, np.ndarray]
    plan: Plan
    observer: Observer | None = None
    name: str = ""
    inspector: Inspector | None = None

    def __truediv__(self, child: str | int) -> "Scope":
        return dataclasses.replace(self, name=f"{self.name}.{child}".strip("."))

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

    def tap(self, value: Tapped) -> Tapped:
        """Mark ``value`` as this scope's output, to be compared with the original's."""
        if self.observer:
            self.observer(self.name, value)
        if self.inspector:
            self.inspector(Layer(self.name, self.name), value)
        return value

    def _inspected(self, built: Built, module: str | None = None) -> Built:
        if not self.inspector:
            return built
        layer = Layer(self.name, module or self.name, getattr(built, "activation", None))
        return cast(Built, _Inspected(built, layer, self.inspector))

    def parameters(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self["weight"], self.weights.get(f"{self.name}.bias")

    def _scaled(self, scale: "Scope | None") -> tuple[np.ndarray, np.ndarray | None]:
        weight, bias = self.parameters()
        if scale is None:
            return weight, bias
        factors = scale["lambda1"]
        return weight * factors[:, None], None if bias is None else bias * factors

    def linear(
        self,
        relu: bool = False,
        *,
        activation: activations.Choice = None,
        exact_bias: bool = False,
        scale: "Scope | None" = None,
    ) -> Linear:
        """``scale`` is a layer scale of transformers that follows it, before any activation. It is folded in."""
        built = Linear(
            self.device,
            *self._scaled(scale),
            relu=relu,
            activation=activation,
            exact_bias=exact_bias,
            precision=self.precision,
        )
        return self._inspected(built, scale.name if scale else None)

    def conv(self, norm: "Scope | None" = None, *, epsilon: float = 1e-5, **options: "Unpack[ConvOptions]") -> Conv2d:
        """With the batch norm that follows it folded in. No checkpoint holds that norm's ``epsilon``."""
        parameters = fold_batch_norm(self.weights, self.name, norm.name, epsilon) if norm else self.parameters()
        built = Conv2d(self.device, *parameters, precision=self.precision, **options)
        return self._inspected(built, norm.name if norm else None)

    def depthwise(self, norm: "Scope | None" = None, **options: "Unpack[ConvOptions]") -> Conv2d:
        """``conv`` with a group for each filter."""
        options["groups"] = len(self["weight"])
        return self.conv(norm, **options)

    def conv_transpose(
        self,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        activation: activations.Choice = None,
    ) -> ConvTranspose2d:
        built = ConvTranspose2d(
            self.device,
            *self.parameters(),
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            groups=groups,
            activation=activation,
            precision=self.precision,
        )
        return self._inspected(built)

    def group_norm(self, groups: int, epsilon: float = 1e-5) -> GroupNorm:
        return self._inspected(GroupNorm(self.device, self["weight"], self["bias"], groups=groups, epsilon=epsilon))

    def squeeze_excitation(
        self, activation: activations.Choice = "relu", gate: activations.Choice = "sigmoid"
    ) -> SqueezeExcitation:
        """From the layers ``fc1`` and ``fc2``, as torchvision names them."""
        fc1, fc2 = (self / "fc1").parameters(), (self / "fc2").parameters()
        built = SqueezeExcitation(self.device, fc1, fc2, activation=activation, gate=gate, precision=self.precision)
        return self._inspected(built)

    def constant(self, name: str, dtype: str = "float32") -> Tensor:
        """One of the weights, on the device."""
        return upload(self[name], self.device, dtype)

    def layer_norm(self, epsilon: float = 1e-5) -> LayerNorm:
        return self._inspected(
            LayerNorm(self.device, self["weight"], self["bias"], epsilon=epsilon, precision=self.precision)
        )

    def precise_layer_norm(self, epsilon: float = 1e-5) -> LayerNorm | PreciseLayerNorm:
        """``layer_norm`` where the plan's activations are too narrow to gain from more."""
        if self.precision.activations != "float32":
            return self.layer_norm(epsilon)
        return self._inspected(PreciseLayerNorm(self.device, self["weight"], self["bias"], epsilon=epsilon))

    def mlp(self) -> Callable[[Tensor], Tensor]:
        """The linear layers under ``layers``, with a ReLU after all but the last."""
        *hidden, last = (self / "layers").numbered()
        return sequence(*(layer.linear(relu=True) for layer in hidden), last.linear())

    def attention(self, heads: int, *, scale: "Scope | None" = None) -> MultiHeadAttention:
        """``scale`` is as for ``linear``."""
        q, k, v = ((self / name).parameters() for name in ("q_proj", "k_proj", "v_proj"))
        out = (self / ("o_proj" if "o_proj" in self else "out_proj"))._scaled(scale)
        built = MultiHeadAttention(self.device, q, k, v, out, heads=heads, precision=self.precision)
        return self._inspected(built, scale.name if scale else None)

    def deformable_attention(self, heads: int, levels: int = 1) -> DeformableAttention:
        names = ("sampling_offsets", "attention_weights", "value_proj", "output_proj")
        offsets, weights, value, out = ((self / name).parameters() for name in names)
        built = DeformableAttention(
            self.device, offsets, weights, value, out, heads=heads, levels=levels, precision=self.precision
        )
        return self._inspected(built)


class _Inspected:
    def __init__(self, built: Callable[..., Stage], layer: Layer, inspector: Inspector) -> None:
        self._built, self._report = built, functools.partial(inspector, layer)

    def __getattr__(self, name: str) -> object:
        return getattr(self._built, name)

    def __call__(self, *arguments: object, **options: object) -> Stage:
        result = self._built(*arguments, **options)
        self._report(result)
        return result


def sequence(*layers: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: functools.reduce(lambda value, layer: layer(value), layers, x)
