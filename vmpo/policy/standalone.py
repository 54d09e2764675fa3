"""What `Policy.act` does, all in torch and without the value function, so that it can be traced."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.data.actions import ActionSpec
from vmpo.data.spaces import Leaf, Spaces
from vmpo.networks.agent import Agent

# Up to these, each type holds whole numbers exactly, with as much again to spare.
_EXACT_IN_FLOAT32, _EXACT_IN_FLOAT64 = 2**23, 2**52


class Standalone(nn.Module):
    def __init__(self, agent: Agent, spaces: Spaces) -> None:
        super().__init__()
        self.agent, self.spaces = agent, spaces
        self.leaves: dict[str, list[Leaf]] = {}  # of each input
        for leaf in agent.policy_leaves:
            # Joined with other parts, integers would have to pass through floats.
            apart = leaf.path and _dtype(leaf) == "int64"
            name = "action_mask" if leaf.in_info else f"observations.{leaf.key}" if apart else "observations"
            self.leaves.setdefault(name, []).append(leaf)

    def inputs(self) -> dict[str, dict[str, Any]]:
        """Each input's type, its shape after the batch's axis, and where each part lies in a flattened row."""
        inputs: dict[str, dict[str, Any]] = {}
        for name, leaves in self.leaves.items():
            stops = list(accumulate(leaf.width for leaf in leaves))
            inputs[name] = {
                "dtype": np.result_type(*map(_dtype, leaves)).name,
                "shape": (stops[-1],) if leaves[0].path else leaves[0].shape,
                "parts": [
                    {"path": leaf.path, "kind": leaf.kind, "shape": leaf.shape, "columns": (stop - leaf.width, stop)}
                    for leaf, stop in zip(leaves, stops, strict=True)
                ],
            }
        if width := self.agent.policy_tower.state_width:
            inputs["state"] = {"dtype": "float32", "shape": (width,)}
        return dict(sorted(inputs.items(), key=lambda each: each[0] == "action_mask"))  # in the manual's order

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        vector, images = self._stored(inputs)
        # The caller's state counts from the core's first one, so that zeros begin an episode with any core.
        first = self.agent.policy_tower.first_state(1)
        policy, after = self.agent.step(vector, images, inputs["state"] + first if "state" in inputs else vector[:, :0])
        actions = _legal(self.spaces.action, policy.most_likely()).reshape(-1, *self.spaces.action.shape)
        return (actions, after - first) if "state" in inputs else (actions,)

    def _stored(self, inputs: dict[str, Tensor]) -> tuple[Tensor, list[Tensor]]:
        """As `Layout.store`, with zeros for the parts that the policy does not read."""
        parts, layout = {}, self.spaces.layout
        for name, leaves in self.leaves.items():
            flat = inputs[name].reshape(inputs[name].shape[0], -1)
            for leaf, values in zip(leaves, flat.split([leaf.width for leaf in leaves], 1), strict=True):
                zero = leaf.starts or leaf.origin
                parts[leaf] = leaf.as_stored((values - values.new_tensor(zero) if any(zero) else values).float())
        for leaf in self.spaces.leaves:
            if leaf not in parts:
                parts[leaf] = leaf.as_stored(flat.new_zeros(flat.shape[0], leaf.width, dtype=torch.float32))
        vector = torch.cat([parts[leaf] for leaf in layout.columns], 1) if layout.width else flat[:, :0].float()
        return vector, [parts[leaf] for leaf in layout.images]


def _dtype(leaf: Leaf) -> str:
    """The input type that loses nothing of the raw values before their start or origin is subtracted."""
    size = max(map(abs, leaf.starts or leaf.origin), default=0)
    if isinstance(size, int) and size > _EXACT_IN_FLOAT64:
        return "int64"
    return "float64" if leaf.origin or size > _EXACT_IN_FLOAT32 else "float32"


def _legal(action: ActionSpec, chosen: Tensor) -> Tensor:
    """As `ActionSpec.decode`, with the parts of a Dict or Tuple joined."""
    if action.parts:
        dtype = torch.float64 if any(map(_has_large_integers, action.parts)) else torch.float32
        return torch.cat([_legal(part, chosen[:, place]).to(dtype) for part, place in action.columns], 1)
    if action.sizes:
        return chosen.long() + torch.tensor(action.starts)
    whole = np.dtype(action.dtype).kind != "f"
    dtype = torch.float64 if whole else torch.float32  # float32 rounds the largest int32 up, out of its space
    centre, scale, low, high = (torch.tensor(values, dtype=dtype) for values in action.scaling)
    legal = (centre + scale * chosen.to(dtype)).maximum(low).minimum(high)
    return legal.round().long() if whole else legal


def _has_large_integers(part: ActionSpec) -> bool:
    usual = part.starts or np.abs(part.scaling[0]) + part.scaling[1]
    return np.dtype(part.dtype).kind != "f" and np.abs(usual).max(initial=0) > _EXACT_IN_FLOAT32
