"""Adam on one flat vector.

PyTorch's fused Adam neither traces nor runs on the meta device, and its other forms cost several
kernels per tensor. This one is a dozen kernels for any network, and the compiler fuses them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_BETA1, _EPSILON = 0.9, 1e-8


class Adam(nn.Module):
    """A module, so that its state is saved and moved like any other.

    Args:
        parameters: What `step` will be given, in the same order. Only their sizes are kept.
        rate: The learning rate, which a schedule may overwrite in the buffer of that name.
        max_norm: The norm to which the whole gradient is clipped, or 0 for none.
        beta2: The decay of the second moment.
    """

    rate: Tensor
    steps: Tensor
    first_moment: Tensor
    second_moment: Tensor

    def __init__(self, parameters: Sequence[Tensor], rate: float, max_norm: float = 0.0, beta2: float = 0.999) -> None:
        super().__init__()
        self.sizes = [parameter.numel() for parameter in parameters]
        self.max_norm, self.beta2 = max_norm, beta2
        self.register_buffer("rate", torch.tensor(rate), persistent=False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.register_buffer("first_moment", torch.zeros(sum(self.sizes)))
        self.register_buffer("second_moment", torch.zeros(sum(self.sizes)))

    @torch.no_grad()
    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
        """Step `parameters` in place by `gradients` of the same sizes. Returns the norm [] from before clipping."""
        gradient = torch.cat([each.reshape(-1) for each in gradients])
        norm = torch.linalg.vector_norm(gradient)
        if self.max_norm:
            gradient.mul_((self.max_norm / (norm + 1e-6)).clamp(max=1))
        steps = self.steps.add_(1).double()
        self.first_moment.lerp_(gradient, 1 - _BETA1)
        # From here on the gradient's memory is reused, and the bias corrections go into scalars.
        self.second_moment.lerp_(gradient.square_(), 1 - self.beta2)
        correction = (1 - self.beta2**steps).sqrt()
        spread = gradient.copy_(self.second_moment).sqrt_().add_(_EPSILON * correction)
        change = spread.reciprocal_().mul_(self.first_moment).mul_(self.rate * correction / (1 - _BETA1**steps))
        for parameter, part in zip(parameters, change.split(self.sizes), strict=True):
            parameter.sub_(part.view_as(parameter))
        return norm
