"""One of PyTorch's recurrent networks as a core, which takes a whole unroll in a few calls, whatever its resets."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from vmpo.networks.cores import Core


class Rnn(nn.Module, Core):
    can_compile = False  # the shapes in `unroll` follow the resets

    def __init__(self, rnn: nn.RNNBase, state_parts: int) -> None:
        super().__init__()
        self.rnn, self.parts, self.layers, self.width = rnn, state_parts, rnn.num_layers, rnn.hidden_size

    def first_state(self, count: int) -> Tensor:
        return next(self.parameters()).new_zeros(count, self.parts * self.layers * self.width)

    def step(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        outputs, state = self._run(inputs.unsqueeze(0), state)
        return outputs[0], state

    def unroll(self, inputs: Tensor, first: Tensor, state: Tensor) -> Tensor:
        """Each stretch between resets becomes a padded sequence of its own, and the RNN runs them side by side.

        It drops those that have ended whenever padding would outweigh real rows, so it sees at most 2 L B rows.
        """
        state = torch.where(first[0].unsqueeze(-1), self.first_state(1), state)
        if not first[1:].any():
            return self._run(inputs, state)[0]
        stretch, position = _stretches(first)
        lengths, widths = stretch.bincount(), position.bincount().tolist()
        spans = _spans(widths)

        # Where each row goes among the spans' padded blocks, laid end to end.
        place = position
        sizes: list[int] = []
        for start, stop in spans:
            column = ((lengths > start).cumsum(0) - 1)[stretch]
            place = torch.where(position >= start, sum(sizes) + (position - start) * widths[start] + column, place)
            sizes.append((stop - start) * widths[start])
        padded = inputs.new_zeros(sum(sizes), inputs.shape[-1]).index_copy(0, place, inputs.flatten(0, 1))

        outputs, state = [], torch.cat([state, self.first_state(len(lengths) - len(state))])
        for (start, stop), block in zip(spans, padded.split(sizes), strict=True):
            if start:
                state, lengths = state[lengths > start], lengths[lengths > start]
            output, state = self._run(block.unflatten(0, (stop - start, -1)), state)
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs).index_select(0, place).unflatten(0, first.shape)

    def _run(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Rows with no reset among them: [L, B, F] and [B, S] to [L, B, width] and the state after."""
        parts = state.reshape(-1, self.parts, self.layers, self.width).permute(1, 2, 0, 3).contiguous()
        outputs, after = self.rnn(inputs, (parts[0], parts[1]) if self.parts == 2 else parts[0])
        parts = torch.stack(after) if self.parts == 2 else after.unsqueeze(0)
        # torch 2.11's ONNX export gives an LSTM's state a spare axis.
        parts = parts.reshape(self.parts, self.layers, -1, self.width)
        return outputs, parts.permute(2, 0, 1, 3).reshape(-1, state.shape[1])


def _stretches(first: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each row's stretch, and its position there: [L, B] to two of [L B].

    A stretch that starts at row 0 has its env's number. The others follow, in order.
    """
    length, count = first.shape
    rows = torch.arange(length, device=first.device).unsqueeze(-1)
    resets = first & (rows > 0)
    numbers = (count - 1 + resets.flatten().cumsum(0).view_as(resets)) * resets
    stretch = torch.maximum(numbers, torch.arange(count, device=first.device)).cummax(0).values
    return stretch.flatten(), (rows - (rows * resets).cummax(0).values).flatten()


def _spans(widths: list[int]) -> list[tuple[int, int]]:
    """Cut the positions into spans that are at least half full. `widths` counts the stretches that reach each.

    A span is less than half as wide as the one before, so there are few.
    """
    starts, real = [0], 0
    for position, width in enumerate(widths):
        real += width
        if 2 * real < (position + 1 - starts[-1]) * widths[starts[-1]]:
            starts.append(position)
            real = width
    return list(pairwise([*starts, len(widths)]))
