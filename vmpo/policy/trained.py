"""A trained policy, loaded from a run."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from vmpo.algorithm.distributions import Distribution
from vmpo.data.checks import check_observation, flat_mask
from vmpo.data.spaces import Observations
from vmpo.errors import InputError
from vmpo.networks.agent import make_agent
from vmpo.policy.trust import require_trust
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.reading import find_checkpoint


class Policy:
    """Takes raw observations and gives the policy's most likely action, ready for `env.step`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config, self.spaces = checkpoint.config, checkpoint.spaces
        self.env_steps, self.success_keys = checkpoint.counters.env_steps, checkpoint.counters.success_keys
        self.agent = make_agent(self.spaces, self.config).requires_grad_(False)
        self.agent.load_arrays(checkpoint.weights().arrays)

    def act(
        self, observation: Any, state: np.ndarray | None = None, action_mask: Any = None
    ) -> tuple[Any, np.ndarray | None]:
        """The action, and the state to pass with the next observation. A state of None starts an episode.

        A policy that was trained with a mask from the env's info needs that as `action_mask`.
        """
        return self.act_with(None, observation, state, action_mask)

    def act_with(
        self, noise: torch.Generator | None, observation: Any, state: np.ndarray | None, action_mask: Any
    ) -> tuple[Any, np.ndarray | None]:
        """`act`, or with a generator, a sample of the policy."""
        if action_mask is not None and not self.spaces.mask_in_info:
            raise InputError("action_mask is only for a run whose env.action_mask names a key of the info")
        policy, after = self.agent.see(self._encode(observation, action_mask), np.zeros(1, bool), self._state(state))
        action = self.spaces.action.decode_one(choose(policy, noise)[0])
        return action, after[0].numpy() if self.agent.state_width else None

    def value(self, observation: Any, state: np.ndarray | None = None, task: str | None = None) -> float:
        """The expected discounted return, in the reward's units. With several `env.tasks`, name one."""
        index = self.config.env.task_index(task)
        encoded = self._encode(observation, np.ones(sum(self.spaces.action.sizes)))  # no value reads the mask
        return self.agent.value(encoded, self._state(state), np.array([index])).item()

    def _encode(self, observation: Any, mask: Any) -> Observations:
        encoded, leaf = self.spaces.empty(1), self.spaces.mask_in_info
        try:
            info = leaf and {leaf.path[0]: flat_mask(self.spaces, mask)}
        except ValueError as error:
            raise InputError(f"{error}. Pass action_mask=info[{self.config.env.action_mask!r}]") from None
        try:
            check_observation(self.spaces, observation, info)
        except (TypeError, ValueError) as error:
            raise InputError(f"this is not one observation of {self.config.env.title}: {error}") from None
        self.spaces.encode(observation, encoded, info)
        return encoded

    def _state(self, state: np.ndarray | None) -> torch.Tensor:
        if state is None:
            return self.agent.first_state(1)
        if np.size(state) != self.agent.state_width:
            raise InputError(f"state should be None or what act last gave, and not of shape {np.shape(state)}")
        return torch.tensor(state, dtype=torch.float32).reshape(1, self.agent.state_width)


def choose(policy: Distribution, noise: torch.Generator | None) -> np.ndarray:
    return (policy.most_likely() if noise is None else policy.sample(noise)).numpy()


def load_policy(run_dir: str | Path, checkpoint: str = "newest", *, trust: bool = False) -> Policy:
    """Load from a run folder or its mirror's URL. `checkpoint` is "newest", "best", or a file's name or path.

    `trust` lets a run that was trained elsewhere, or by someone else, call the `policy.encoder` that it names.
    """
    saved = find_checkpoint(run_dir, checkpoint)
    if not (trust or saved.is_own):
        require_trust(run_dir, saved.config, ["policy.encoder"])
    return Policy(saved)
