"""The contract of a core, which is a network's memory.

Each file NAME.py in this folder is a choice of `policy.core`. It has a function `make_core(inputs, config)`, which
takes the width F of the encoder's features and the `PolicyConfig`, and returns an `nn.Module` that is a `Core`.
"""

from typing import Protocol

import torch
from torch import Tensor


class Core(Protocol):
    """Its state is one float32 row of S numbers for each env. A subclass inherits the defaults."""

    width: int  # of its outputs
    can_compile: bool = True  # `unroll` has fixed shapes, and reads no tensor's value

    def first_state(self, count: int) -> Tensor:
        """The state with which an episode begins, [count, S], on the core's device."""

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From `inputs` [B, F] and `state` [B, S], the outputs [B, width] and the next state."""

    def unroll(self, inputs: Tensor, first: Tensor, state: Tensor) -> Tensor:
        """The outputs [L, B, width] for `inputs` [L, B, F], from the `state` [B, S] before row 0.

        Where `first` [L, B] is set, an episode begins from the first state. An override must equal this loop.
        """
        outputs = []
        for row, begins in zip(inputs, first, strict=True):
            output, state = self.step(row, torch.where(begins.unsqueeze(-1), self.first_state(1), state))
            outputs.append(output)
        return torch.stack(outputs)
