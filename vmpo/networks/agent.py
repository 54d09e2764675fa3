"""The policy and the value function together."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.warm_start import WarmPopArt
from vmpo.config import Config, PolicyConfig
from vmpo.data.seeds import Stream, integers, stream
from vmpo.data.spaces import Observations, Spaces
from vmpo.errors import InputError
from vmpo.networks.core import Core
from vmpo.networks.encoder import Encoder, ImageEncoder
from vmpo.networks.heads import make_head
from vmpo.networks.inputs import Inputs, VectorInput
from vmpo.networks.modes import own_modes


class Tower(nn.Module):
    """An encoder and perhaps a core. Heads read both, so the present never has to pass through memory."""

    def __init__(self, vector: VectorInput, spaces: Spaces, hidden: tuple[int, ...], config: PolicyConfig) -> None:
        super().__init__()
        self.encoder: Any
        if config.encoder:
            from vmpo.networks.own_encoder import OwnEncoder  # nothing else in the learner needs gymnasium

            self.encoder = OwnEncoder(spaces, hidden, config)
        else:
            self.encoder = Encoder(vector.real_width, vector.one_hot_width, spaces.image_leaves, hidden, config)
        self.width, self.state_width = self.encoder.width, 0
        self.in_bfloat16 = False  # for the encoder's products on whole unrolls. The weights stay float32
        self.core = None
        if config.core != "none":
            self.core = Core(config.core, self.width, config.core_size, config.core_layers)
            self.width, self.state_width = self.width + config.core_size, self.core.state_width

    def forward(self, seen: tuple[Any, ...], first: Tensor, state: Tensor) -> Tensor:
        if self.in_bfloat16:
            with torch.autocast(first.device.type, torch.bfloat16):
                features = self.encoder(*seen).float()
        else:
            features = self.encoder(*seen)
        return features if self.core is None else torch.cat([features, self.core(features, first, state)], -1)

    def step(self, seen: tuple[Any, ...], state: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(*seen)
        if self.core is None:
            return features, state
        memory, state = self.core.step(features, state)
        return torch.cat([features, memory], -1), state


class Agent(nn.Module):
    """Its recurrent state, [B, S], is the policy core's followed by the value core's."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__()
        policy, popart, self._unscaled = config.policy, config.popart, bool(config.policy.encoder)
        self.vector = VectorInput(spaces, policy.input == "running" and not self._unscaled, policy.variance_floor)
        self.policy_tower = Tower(self.vector, spaces, policy.hidden, policy)
        self.value_tower = None if policy.shared else Tower(self.vector, spaces, policy.value_hidden, policy)
        self.state_width = self.policy_tower.state_width * (1 if policy.shared else 2)

        self.policy_head = make_head(self.policy_tower.width, spaces.action, policy)
        width = (self.value_tower or self.policy_tower).width
        head = WarmPopArt if popart.warm_start else PopArt
        self.value_head = head(width, popart.step, popart.min_scale, popart.max_scale, len(config.env.each_task()))

    def forward(
        self, inputs: Inputs, policy_rows: int | None = None, value_rows: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """What the policy head and the value head read, each [rows, B, width], for so many first rows or for all."""
        vectors, split = self.vectors(inputs.vector), self.policy_tower.state_width

        def run(tower: Tower, rows: int | None, state: Tensor) -> Tensor:
            seen = *(vector[:rows] for vector in vectors), tuple(image[:rows] for image in inputs.images)
            return tower(seen, inputs.first[:rows], state)

        if self.value_tower is None:
            features = run(self.policy_tower, None, inputs.state)
            return features[:policy_rows], features[:value_rows]
        for_policy = run(self.policy_tower, policy_rows, inputs.state[:, :split])
        if value_rows == 0:
            return for_policy, for_policy[:0]
        return for_policy, run(self.value_tower, value_rows, inputs.state[:, split:])

    def first_state(self, count: int) -> Tensor:
        return torch.zeros(count, self.state_width, dtype=torch.float32)

    def policy(self, features: Tensor, vector: Tensor) -> Any:
        """`vector` holds the action mask, if there is one. It may have more rows than `features`."""
        return self.policy_head(features, self.vector.mask(vector[: len(features)]))

    def step(self, vector: Tensor, images: tuple[Tensor, ...], state: Tensor) -> tuple[Any, Tensor]:
        """The policy for one row of B envs, and the state after it. An episode starts from a zero state."""
        seen = (*self.vectors(vector.unsqueeze(0)), tuple(image.unsqueeze(0) for image in images))
        if self.value_tower is None or not self.state_width:
            features, state = self.policy_tower.step(seen, state)
        else:  # the value's core runs too, because the learner needs its state
            policy_state, value_state = state.chunk(2, -1)
            features, policy_state = self.policy_tower.step(seen, policy_state)
            state = torch.cat([policy_state, self.value_tower.step(seen, value_state)[1]], -1)
        return self.policy_head(features[0], self.vector.mask(vector)), state

    @own_modes(learning=False)
    def see(self, observations: Observations, first: np.ndarray, state: Tensor) -> tuple[Any, Tensor]:
        """`step` on a group's current row, forgetting the past where an episode starts."""
        if self.state_width:
            state = torch.where(torch.from_numpy(first).unsqueeze(-1), 0, state)
        images = tuple(map(torch.from_numpy, observations.images))
        return self.step(torch.from_numpy(observations.vector), images, state)

    @own_modes(learning=False)
    def value(self, observations: Observations, state: Tensor, task: np.ndarray) -> Tensor:
        """Of one row of B envs, in the reward's units. `state` is from before that row, and `task` is [B]."""
        vector, *images = (torch.from_numpy(each[None]) for each in (observations.vector, *observations.images))
        inputs = Inputs(vector, tuple(images), torch.zeros(1, len(task), dtype=torch.bool), state)
        return self.value_head.value(self(inputs)[1], torch.from_numpy(task[None]))[0]

    def observe_images(self, images: tuple[Tensor, ...], valid: Tensor, gather: Callable[[Tensor], Tensor]) -> None:
        """Move the pixels' statistics by a round: each of `images` is [T + 1, B, C, H, W], and `valid` [T, B]."""
        for tower in filter(None, () if self._unscaled else (self.policy_tower, self.value_tower)):
            for encoder, image in zip(tower.encoder.images, images, strict=True):
                cast(ImageEncoder, encoder).observe(image[:-1], valid, gather)

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of every parameter and statistic, for another process."""
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        load_state(self, as_tensors(arrays))

    def vectors(self, vector: Tensor) -> tuple[Tensor, ...]:
        """What an encoder takes before the images."""
        return (vector,) if self._unscaled else self.vector(vector)


def load_state(module: nn.Module, state: dict[str, Tensor]) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"the saved weights do not fit. Has the code of policy.encoder changed?\n{error}") from None


def as_tensors(arrays: dict[str, np.ndarray]) -> dict[str, Tensor]:
    """Copies, as they must be: arrays from the object store are read-only."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


@own_modes(learning=True)
def make_agent(spaces: Spaces, config: Config) -> Agent:
    """An agent with the run's first weights. It leaves torch's global random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(integers(stream(config.run.seed, Stream.NETWORKS), 1)[0])
        return Agent(spaces, config)
