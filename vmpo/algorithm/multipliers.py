"""The Lagrange multipliers: the temperature eta, and an alpha for each trust region, with its limit."""

import torch
from torch import Tensor, nn


class Multipliers(nn.Module):
    floor: Tensor
    ceiling: Tensor
    eps_alpha: Tensor  # a tensor, so that a compiled update follows its schedule

    def __init__(self, initial: list[float], floor: list[float], ceiling: float, logarithmic: bool) -> None:
        """For R trust regions.

        Args:
            initial: The initial value of eta, then of each alpha, [1 + R].
            floor: Their least values, [1 + R].
            ceiling: The largest value of any of them.
            logarithmic: Whether their logarithms are what is learnt.
        """
        super().__init__()
        self.logarithmic = logarithmic
        stored = torch.tensor([initial, floor, [ceiling] * len(initial)])
        stored = stored.log() if logarithmic else stored
        self.stored = nn.Parameter(stored[0].clone())
        self.register_buffer("floor", stored[1].clone(), persistent=False)
        self.register_buffer("ceiling", stored[2].clone(), persistent=False)
        self.register_buffer("eps_alpha", torch.zeros(len(initial) - 1), persistent=False)

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """eta [], the alphas [R], and their limits [R]."""
        values = self.stored.clone()
        if self.logarithmic:
            # The logarithm gets the multiplier's own gradient. The chain rule would scale it by the multiplier,
            # and Adam, which remembers the larger gradients, would then take thousands of steps to shrink one.
            values = self.stored.detach().exp() + (self.stored - self.stored.detach())
        return values[0], values[1:], self.eps_alpha

    @torch.no_grad()
    def project(self) -> None:
        """Put each multiplier back within its bounds, after a step."""
        self.stored.copy_(self.stored.clamp(self.floor, self.ceiling))
