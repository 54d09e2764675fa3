"""A policy as an ONNX file that needs nothing else."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.data.actions import ActionSpec
from vmpo.errors import InputError
from vmpo.policy.trained import Policy
from vmpo.storage.files import write_atomically


class _Standalone(nn.Module):
    """`Spaces.encode`, the agent and `ActionSpec.decode`, all in torch."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.agent, self.spaces = policy.agent, policy.spaces

    def forward(
        self, observations: Tensor, state: Tensor | None = None, action_mask: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        leaves = self.spaces.leaves
        flat = observations.reshape(observations.shape[0], -1)
        if action_mask is not None:  # its leaf is the last
            flat = torch.cat([flat, action_mask], 1)
        vector, images = [], []
        for leaf, values in zip(leaves, flat.split([leaf.width for leaf in leaves], 1), strict=True):
            if leaf.kind == "image":
                values = values.reshape(-1, *leaf.shape)
                images.append((values.movedim(-1, -3) if leaf.channels_last else values).reshape(-1, *leaf.image_shape))
            else:
                vector.append(values - torch.tensor(leaf.starts or 0.0, dtype=values.dtype))
        policy, after = self.agent.step(
            torch.cat(vector, 1) if vector else flat[:, :0],
            tuple(images),
            flat[:, :0] if state is None else state,
        )
        actions = _legal(self.spaces.action, policy.most_likely()).reshape(-1, *self.spaces.action.shape)
        return (actions,) if state is None else (actions, after)


def _legal(action: ActionSpec, chosen: Tensor) -> Tensor:
    if action.parts:
        return torch.cat([_legal(part, chosen[:, place]).float() for part, place in action.columns], 1)
    if action.sizes:
        return chosen + torch.tensor(action.starts)
    centre, scale, low, high = (torch.tensor(values).float() for values in action.scaling)
    legal = (centre + scale * chosen).maximum(low).minimum(high)
    return legal if np.dtype(action.dtype).kind == "f" else legal.round().long()


def export(policy: Policy, path: Path) -> None:
    """Inputs: `observations`, and perhaps `state` and `action_mask`. Outputs: `actions`, and perhaps `next_state`."""
    if path.suffix != ".onnx":
        raise InputError(f"the file's name must end in .onnx, unlike {path}")
    if not find_spec("onnxscript"):
        raise InputError("export needs onnx and onnxscript. Install vmpo's export extra")
    mask, width = policy.spaces.mask_in_info, policy.agent.state_width
    leaves = [leaf for leaf in policy.spaces.leaves if leaf is not mask]
    shape = (sum(leaf.width for leaf in leaves),) if leaves[0].path else leaves[0].shape
    shapes = {"observations": shape, "state": (width,), "action_mask": mask.shape if mask else (0,)}
    example = {name: torch.zeros(2, *each) for name, each in shapes.items() if all(each)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's remarks on its own workings
        program = torch.onnx.export(
            _Standalone(policy).eval(),
            kwargs=example,
            input_names=list(example),
            output_names=["actions", "next_state"] if width else ["actions"],
            dynamic_shapes={name: {0: "batch"} for name in example},
            verbose=False,
        )
    assert program is not None
    write_atomically(path, program.model_proto.SerializeToString())
