"""A trained policy, loaded from a run."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from vmpo.data.checks import parts_from_user
from vmpo.data.masks import flat_mask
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
        if action_mask is not None and not self.spaces.mask_in_info:
            raise InputError("action_mask is only for a run whose env.action_mask names a key of the info")
        stored = self._stored(observation)
        if leaf := self.spaces.mask_in_info:
            try:
                self.spaces.layout.store({leaf: flat_mask(self.spaces.action, action_mask)}, stored)
            except ValueError as error:
                raise InputError(f"{error}. Pass action_mask=info[{self.config.env.action_mask!r}]") from None
        policy, after = self.agent.step_arrays(stored, np.zeros(1, bool), self._state(state))
        action = self.spaces.action.decode(policy.most_likely()[0].numpy())
        return action, after[0].numpy() if self.agent.state_width else None

    def value(self, observation: Any, state: np.ndarray | None = None, task: str | None = None) -> float:
        """The expected discounted return, in the reward's units. With several `env.tasks`, name one."""
        index = self.config.env.task_index(task)
        return self.agent.value(self._stored(observation), self._state(state), index).item()

    def _stored(self, observation: Any) -> Observations:
        stored = self.spaces.layout.empty(1)
        try:
            self.spaces.layout.store(parts_from_user(self.spaces.leaves, observation, ()), stored)
        except (TypeError, ValueError) as error:
            raise InputError(f"this is not one observation of {self.config.env.title}: {error}") from None
        return stored

    def _state(self, state: np.ndarray | None) -> torch.Tensor:
        if state is None:
            return self.agent.first_state(1)
        if np.size(state) != self.agent.state_width:
            raise InputError(f"state should be None or what act last gave, and not of shape {np.shape(state)}")
        return torch.tensor(state, dtype=torch.float32).reshape(1, self.agent.state_width)


def load_policy(run_dir: str | Path, checkpoint: str = "newest", *, trust: bool = False) -> Policy:
    """Load a trained policy.

    Args:
        run_dir: A run folder, or its mirror's URL.
        checkpoint: "newest", "best", or a file's name or path.
        trust: Whether a run that was trained elsewhere may call the `policy.encoder` that it names.
    """
    saved = find_checkpoint(run_dir, checkpoint)
    if not (trust or saved.is_own):
        require_trust(run_dir, saved.config, ["policy.encoder"])
    return Policy(saved)
