"""A stack of dense layers."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


class _Tanh(torch.autograd.Function):
    """In place. On AMD processors PyTorch's own tanh takes as long as the layer before it, and its sigmoid a sixth."""

    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        context.mark_dirty(values)
        context.save_for_backward(values.mul_(2).sigmoid_().mul_(2).sub_(1))
        return values

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh}
# For a CPU, which pays for each pass over fresh memory. Any other kind of layer runs as it is.
_IN_PLACE: dict[type, Callable[[Any, Tensor], Tensor]] = {
    nn.Linear: lambda layer, values: torch.mm(values, layer.weight.T).add_(layer.bias),
    nn.ReLU: lambda _, values: values.relu_(),
    nn.ELU: lambda _, values: nn.functional.elu_(values),
    nn.Tanh: lambda _, values: _Tanh.apply(values),
}


class Dense(nn.Sequential):
    def __init__(self, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Linear(inputs, outputs), _ACTIVATIONS[activation]()])

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., widths[0]] to [..., widths[-1]]."""
        if not inputs.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        values = inputs.flatten(0, -2)
        for layer in self:
            values = _IN_PLACE[type(layer)](layer, values) if type(layer) in _IN_PLACE else layer(values)
        return values.unflatten(0, inputs.shape[:-1])
