"""The policy and the value function together."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.warm_start import WarmPopArt
from vmpo.config import Config, PolicyConfig
from vmpo.data.seeds import Stream, integers, stream
from vmpo.data.spaces import Leaf, Observations, Spaces
from vmpo.errors import InputError
from vmpo.networks.cores import Core
from vmpo.networks.encoder import Encoder, ImageEncoder
from vmpo.networks.heads import make_head
from vmpo.networks.inputs import Columns, Inputs, VectorScaler
from vmpo.networks.modes import own_modes

CPU = torch.device("cpu")


class Tower(nn.Module):
    """An encoder and perhaps a core. Heads read both, so the present never has to pass through memory."""

    def __init__(self, spaces: Spaces, leaves: Sequence[Leaf], hidden: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        self.encoder = _encoder_class(config)(spaces, leaves, hidden, config)
        self.width = self.encoder.width
        self.in_bfloat16 = False  # for the encoder's products on whole unrolls. The weights stay float32
        self.core: Core | None = None
        if config.has_core:
            self.core = import_module(f"vmpo.networks.cores.{config.core}").make_core(self.width, config)
            self.width += self.core.width
        self.state_width = self.first_state(1).shape[1]

    def first_state(self, count: int) -> Tensor:
        return torch.zeros(count, 0, dtype=torch.float32) if self.core is None else self.core.first_state(count)

    def forward(self, inputs: Inputs, rows: int | None) -> Tensor:
        """The features of the first `rows` rows, [rows, B, width]."""
        vector, *images = (each[:rows].flatten(0, 1) for each in (inputs.vector, *inputs.images))
        with torch.autocast(vector.device.type, torch.bfloat16) if self.in_bfloat16 else nullcontext():
            features = self.encoder(vector, images).to(vector.dtype).unflatten(0, (-1, inputs.first.shape[1]))
        if self.core is None:
            return features
        return torch.cat([features, self.core.unroll(features, inputs.first[:rows], inputs.state[0])], -1)

    def step(self, vector: Tensor, images: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """The features of one row, [B, width], and the next state."""
        features = self.encoder(vector, images)
        if self.core is None:
            return features, state
        memory, state = self.core.step(features, state)
        return torch.cat([features, memory], -1), state


class Agent(nn.Module):
    """Its recurrent state, [B, S], is the policy core's followed by the value core's."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__()
        policy, popart = config.policy, config.popart
        scales = policy.input == "running" and not policy.encoder  # a user's encoder is given raw numbers
        self.vector = VectorScaler(spaces, policy.variance_floor) if scales else None
        self.action_mask = Columns(spaces.layout.columns_of(spaces.leaves, "mask"), spaces.layout.width)
        observed = spaces.leaves_under(policy.observes, "policy.observes")
        self.value_leaves = spaces.leaves_under(policy.value_observes, "policy.value_observes")
        self.policy_leaves = [leaf for leaf in spaces.leaves if leaf in observed or leaf.kind == "mask"]
        self.policy_tower = Tower(spaces, observed, policy.hidden, policy)
        self.value_tower = None if policy.shared else Tower(spaces, self.value_leaves, policy.value_hidden, policy)
        self.towers = [tower for tower in (self.policy_tower, self.value_tower) if tower is not None]
        self.state_width = sum(tower.state_width for tower in self.towers)

        self.policy_head = make_head(self.policy_tower.width, spaces.action, policy)
        head, tasks = WarmPopArt if popart.warm_start else PopArt, len(config.env.each_task())
        self.value_head = head(self.towers[-1].width, popart.step, popart.min_scale, popart.max_scale, tasks)

    def first_state(self, count: int) -> Tensor:
        return torch.cat([tower.first_state(count) for tower in self.towers], -1)

    def forward(
        self, inputs: Inputs, policy_rows: int | None = None, value_rows: int | None = None
    ) -> tuple[Any, Tensor]:
        """The policy over [policy_rows, B], and the value head's features, [value_rows, B, width]. None is all rows."""
        scaled, split = inputs._replace(vector=self._scaled(inputs.vector)), self.policy_tower.state_width
        if self.value_tower is None:
            features = self.policy_tower(scaled, None)
            return self._policy(features[:policy_rows], inputs.vector[:policy_rows]), features[:value_rows]
        features = self.policy_tower(scaled._replace(state=inputs.state[..., :split]), policy_rows)
        policy = self._policy(features, inputs.vector[:policy_rows])
        if value_rows == 0:
            return policy, features[:0]
        return policy, self.value_tower(scaled._replace(state=inputs.state[..., split:]), value_rows)

    def step(self, vector: Tensor, images: Sequence[Tensor], state: Tensor) -> tuple[Any, Tensor]:
        """The policy for one row of B envs, and the next state. `state` may be the policy core's alone."""
        scaled, split = self._scaled(vector), self.policy_tower.state_width
        features, after = self.policy_tower.step(scaled, images, state[:, :split])
        if state.shape[1] > split:  # the learner will need the value core's state
            after = torch.cat([after, self.towers[-1].step(scaled, images, state[:, split:])[1]], -1)
        return self._policy(features, vector), after

    @own_modes(learning=False)
    def step_arrays(
        self, observations: Observations, first: np.ndarray, state: Tensor, device: torch.device = CPU
    ) -> tuple[Any, Tensor]:
        """`step` on stored observations. Where `first` [B] is set, an episode begins from the first state.

        `device` is where the agent is. What goes in and comes out is on the CPU.
        """
        policy, state = self.step(*_tensors_of(observations, device), self._restarted(state.to(device), first))
        return type(policy)(*map(Tensor.cpu, policy)), state.cpu()

    @own_modes(learning=False)
    def value(self, observations: Observations, first: np.ndarray, state: Tensor, task: int) -> Tensor:
        """The values [B] of one row, in the reward's units. The other arguments are as in `step_arrays`."""
        (vector, images), tower = _tensors_of(observations), self.towers[-1]
        own_state = self._restarted(state, first)[:, self.state_width - tower.state_width :]
        features, _ = tower.step(self._scaled(vector), images, own_state)
        return self.value_head.value(features[None], torch.full((1, len(features)), task))[0]

    def observe_images(self, images: Sequence[Tensor], valid: Tensor, gather: Callable[[Tensor], Tensor]) -> None:
        """Move the pixels' statistics by a round: each of `images` is [T + 1, B, C, H, W], and `valid` [T, B]."""
        for module in self.modules():
            if isinstance(module, ImageEncoder):
                module.observe(images[module.index][:-1], valid, gather)

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of every parameter and statistic, for another process."""
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        load_state(self, as_tensors(arrays))

    def _restarted(self, state: Tensor, first: np.ndarray) -> Tensor:
        if not self.state_width or not first.any():
            return state
        starts = torch.from_numpy(first).to(state.device).unsqueeze(-1)
        return torch.where(starts, self.first_state(1)[:, : state.shape[1]], state)

    def _scaled(self, vector: Tensor) -> Tensor:
        return vector if self.vector is None else self.vector(vector)

    def _policy(self, features: Tensor, vector: Tensor) -> Any:
        return self.policy_head(features, self.action_mask(vector) if self.action_mask.width else None)


def _encoder_class(config: PolicyConfig) -> Any:
    if not config.encoder:
        return Encoder
    from vmpo.networks.own_encoder import OwnEncoder  # nothing else in the learner needs gymnasium

    return OwnEncoder


def _tensors_of(observations: Observations, device: torch.device = CPU) -> tuple[Tensor, list[Tensor]]:
    vector, *images = (torch.from_numpy(each).to(device) for each in (observations.vector, *observations.images))
    return vector, images


def load_state(module: nn.Module, state: dict[str, Tensor]) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"the saved weights do not fit. Has the code of policy.encoder changed?\n{error}") from None


def as_tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """It copies them, because arrays from the object store are read-only."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


@own_modes(learning=True)
def make_agent(spaces: Spaces, config: Config) -> Agent:
    """An agent with the run's initial weights. It leaves torch's global random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(integers(stream(config.run.seed, Stream.NETWORKS), 1)[0])
        return Agent(spaces, config)
