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


_MODULES = {"relu": nn.ReLU, "elu": nn.ELU, "tanh": nn.Tanh}
_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": Tensor.relu_,
    "elu": nn.functional.elu_,
    "tanh": _Tanh.apply,
}


class Dense(nn.Sequential):
    def __init__(self, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        self.activation = activation  # by name, so that a policy can be pickled
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Linear(inputs, outputs), _MODULES[activation]()])

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., widths[0]] to [..., widths[-1]]."""
        if not inputs.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        values = inputs.flatten(0, -2)
        for layer in list(self)[::2]:  # in place, since a CPU pays for each pass over fresh memory
            values = _IN_PLACE[self.activation](torch.mm(values, layer.weight.T).add_(layer.bias))
        return values.unflatten(0, inputs.shape[:-1])
