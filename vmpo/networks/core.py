"""The recurrent core. Its state is one flat row per env."""

import torch
from torch import Tensor, nn


class Core(nn.Module):
    def __init__(self, kind: str, inputs: int, size: int, layers: int) -> None:
        super().__init__()
        self.parts = 2 if kind == "lstm" else 1  # an LSTM has a cell state beside its hidden one
        self.size, self.layers = size, layers
        self.state_width = self.parts * layers * size
        self.rnn = (nn.LSTM if kind == "lstm" else nn.GRU)(inputs, size, layers)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Rows with no reset among them: [L, B, inputs] and [B, S] to [L, B, size] and the state after."""
        parts = state.reshape(-1, self.parts, self.layers, self.size).permute(1, 2, 0, 3).contiguous()
        outputs, after = self.rnn(inputs, (parts[0], parts[1]) if self.parts == 2 else parts[0])
        parts = torch.stack(after) if self.parts == 2 else after.unsqueeze(0)
        return outputs, parts.permute(2, 0, 1, 3).reshape(-1, self.state_width)

    def forward(self, inputs: Tensor, first: Tensor, state: Tensor) -> Tensor:
        """Whole unrolls, [L, B, inputs] to [L, B, size], with the state zeroed before each `first` row.

        Each stretch between resets becomes a padded sequence of its own, so one call to the RNN
        does them all, however many envs reset at whichever rows.
        """
        state = torch.where(first[0].unsqueeze(-1), 0, state)
        length, count = first.shape
        resets = first.clone()
        resets[0] = False
        added = int(resets.sum())
        if not added:
            return self.step(inputs, state)[0]

        # A stretch that starts at row 0 keeps its env's column. The others take new columns, in order.
        rows = torch.arange(length, device=first.device).unsqueeze(-1)
        position = rows - (rows * resets).cummax(0).values
        new_column = (count - 1 + resets.flatten().cumsum(0).view_as(resets)) * resets
        column = torch.maximum(new_column, torch.arange(count, device=first.device)).cummax(0).values
        columns, longest = count + added, int(position.max()) + 1
        place = (position * columns + column).flatten()

        padded = inputs.new_zeros(longest * columns, inputs.shape[-1]).index_copy(0, place, inputs.flatten(0, 1))
        state = torch.cat([state, state.new_zeros(added, self.state_width)])
        outputs, _ = self.step(padded.view(longest, columns, -1), state)
        return outputs.flatten(0, 1).index_select(0, place).view(length, count, self.size)
