"""A stack of dense layers. On a CPU it works in place, because fresh memory for every activation and every
gradient costs a third as much again as the matrix products."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

_aten = torch.ops.aten


class _Activation(NamedTuple):
    module: type[nn.Module]
    forward_: Callable[[Tensor], Tensor]
    backward: Callable[..., Tensor]  # from the gradient and the output, into `grad_input`


_ACTIVATIONS = {
    "relu": _Activation(nn.ReLU, Tensor.relu_, lambda g, y, **out: _aten.threshold_backward(g, y, 0, **out)),
    "elu": _Activation(nn.ELU, nn.functional.elu_, lambda g, y, **out: _aten.elu_backward(g, 1, 1, 1, True, y, **out)),
    # On AMD processors PyTorch's own tanh takes as long as the layer before it, and its sigmoid a sixth.
    "tanh": _Activation(nn.Tanh, lambda x: x.mul_(2).sigmoid_().mul_(2).sub_(1), _aten.tanh_backward),
}


class Dense(nn.Sequential):
    def __init__(self, widths: Sequence[int], activation: str) -> None:
        super().__init__()
        self.activation = activation  # by name, so that a policy can be pickled
        for inputs, outputs in pairwise(widths):
            self.extend([nn.Linear(inputs, outputs), _ACTIVATIONS[activation].module()])

    def forward(self, inputs: Tensor) -> Tensor:
        """[..., widths[0]] to [..., widths[-1]]."""
        if not len(self) or not inputs.is_cpu or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
            return super().forward(inputs)
        outputs = _InPlace.apply(_ACTIVATIONS[self.activation], inputs.flatten(0, -2), *self.parameters())
        return outputs.unflatten(0, inputs.shape[:-1])


class _InPlace(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, activation: _Activation, inputs: Tensor, *parameters: Tensor) -> Tensor:
        values, weights = [inputs], parameters[::2]
        for weight, bias in zip(weights, parameters[1::2], strict=True):
            values.append(activation.forward_(torch.mm(values[-1], weight.T).add_(bias)))
        context.activation = activation
        context.save_for_backward(*weights, *values)
        return values[-1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, found = context.saved_tensors, []
        weights, values = saved[: len(saved) // 2], saved[len(saved) // 2 :]
        into = torch.empty_like(values[-1])  # the first gradient is autograd's, so it is not overwritten
        for layer in reversed(range(len(weights))):
            gradient = context.activation.backward(gradient, values[layer + 1], grad_input=into)
            found += [gradient.sum(0), gradient.T @ values[layer]]
            if layer or context.needs_input_grad[1]:
                gradient = into = gradient @ weights[layer]
        return None, gradient if context.needs_input_grad[1] else None, *reversed(found)
