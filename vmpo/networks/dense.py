"""A stack of dense layers."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh}
# From the gradient of an activation's output and that output, the gradient of its input.
_DERIVATIVES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, outputs: torch.ops.aten.threshold_backward(gradient, outputs, 0),
    "elu": lambda gradient, outputs: torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, outputs),
    "tanh": torch.ops.aten.tanh_backward,
}
_LEAST_WORK = 2e6  # multiplications. For fewer, calling oneDNN costs more than it saves
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """activation(inputs @ weight.T + bias) by oneDNN, as PyTorch's compiler calls it. ELU is not among its fusions."""
    fused = "none" if activation == "elu" else activation
    outputs = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, fused, [], "")
    return outputs if fused == activation else nn.functional.elu_(outputs)


class _FusedLayer(torch.autograd.Function):
    """One pass over memory. PyTorch's usual products are MKL's, which leave out AVX-512 on AMD's processors."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
        outputs, context.activation = _linear(inputs, weight, bias, activation), activation
        context.save_for_backward(inputs, weight, outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor, None]:
        inputs, weight, outputs = context.saved_tensors
        gradient = _DERIVATIVES[context.activation](gradient, outputs)
        # The usual product can be differentiated again. In bfloat16 it is oneDNN's too, and copies no transpose.
        linear: Any = nn.functional.linear if torch.is_grad_enabled() or inputs.dtype == torch.bfloat16 else _linear
        of_inputs = linear(gradient, weight.T) if context.needs_input_grad[0] else None
        of_weight = linear(gradient.T, inputs.T)
        return of_inputs, of_weight, gradient.sum(0), None


class Dense(nn.Sequential):
    def __init__(self, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        self.activation, self._work_a_row = activation, sum(map(math.prod, pairwise(widths)))
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Linear(inputs, outputs), _ACTIVATIONS[activation]()])

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., widths[0]] to [..., widths[-1]]."""
        can_fuse = HAS_ONEDNN and inputs.is_cpu and inputs.dtype != torch.float64 and not torch.compiler.is_compiling()
        if not can_fuse or math.prod(inputs.shape[:-1]) * self._work_a_row < _LEAST_WORK:
            return super().forward(inputs)
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else inputs.dtype
        values, layer_of = inputs.flatten(0, -2).to(dtype), _FusedLayer.apply if torch.is_grad_enabled() else _linear
        for layer in (each for each in self if isinstance(each, nn.Linear)):
            values = layer_of(values, layer.weight.to(dtype), layer.bias.to(dtype), self.activation)
        return values.unflatten(0, inputs.shape[:-1])
