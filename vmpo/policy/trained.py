"""A trained policy, loaded from a run."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vmpo.data.checks import batch_size, holds, parts_from_user
from vmpo.data.masks import flat_mask, flat_masks
from vmpo.data.spaces import Leaf, Observations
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
        self._value_only = [leaf for leaf in self.agent.value_leaves if leaf not in self.agent.policy_leaves]

    def act(
        self, observation: Any, state: np.ndarray | None = None, action_mask: Any = None, episode_start: Any = None
    ) -> tuple[Any, np.ndarray | None]:
        """The most likely action, and the state to pass with the next observation, which is None without a core.

        Args:
            observation: One raw observation, or a batch of N as a gymnasium vector env gives it, which then gets a
                batch of actions. Of a Dict, only the keys in `policy.observes` and any action mask are needed.
            state: What the last call returned, [S] or [N, S]. None starts an episode in every env.
            action_mask: The mask from the env's info, if the policy was trained with one: [choices] or [N, choices].
            episode_start: For a batch, which observations begin an episode, [N]. A state or an N of 1 needs it.
        """
        leaves, split = self.agent.policy_leaves, self.agent.policy_tower.state_width
        axes, first = _batch_axes(leaves, observation, state, episode_start)
        before = self._state(state, axes)
        # The value's core keeps up for as long as it is given its parts, so that `value` can use the state.
        if before.shape[1] > split and holds(observation, self._value_only):
            leaves = [*leaves, *self._value_only]
        else:
            before = before[:, :split]
        stored = self._stored(leaves, observation, axes)
        self._store_mask(action_mask, axes, stored)
        policy, after = self.agent.step_arrays(stored, first, before)
        action = self.spaces.action.decode(policy.most_likely().reshape(*axes, -1).numpy())
        return action, after.reshape(*axes, -1).numpy() if self.agent.state_width else None

    def value(
        self, observation: Any, state: np.ndarray | None = None, task: str | None = None, episode_start: Any = None
    ) -> Any:
        """The expected discounted return in the reward's units: a float, or [N] for a batch.

        Args:
            observation: As for `act`. Of a Dict, only the keys in `policy.value_observes` are needed.
            state: What `act` returned for the observation before this one, [S] or [N, S], or None.
            task: The name of one of `env.tasks`, if there are several.
            episode_start: As for `act`.
        """
        index = self.config.env.task_index(task)
        axes, first = _batch_axes(self.agent.value_leaves, observation, state, episode_start)
        if (before := self._state(state, axes)).shape[1] < self.agent.state_width:
            raise InputError("this state has no memory for the value. Give act the keys of policy.value_observes too")
        values = self.agent.value(self._stored(self.agent.value_leaves, observation, axes), first, before, index)
        return values.numpy() if axes else values.item()

    def _stored(self, leaves: list[Leaf], observation: Any, axes: tuple[int, ...]) -> Observations:
        """The other leaves stay 0."""
        stored = self.spaces.layout.empty(math.prod(axes))
        try:
            self.spaces.layout.store(parts_from_user(leaves, observation, axes), stored)
        except (TypeError, ValueError) as error:
            what = f"a batch of {axes[0]} observations" if axes else "one observation"
            raise InputError(f"this is not {what} of {self.config.env.title}: {error}") from None
        return stored

    def _store_mask(self, mask: Any, axes: tuple[int, ...], stored: Observations) -> None:
        action, leaf = self.spaces.action, self.spaces.mask_in_info
        if leaf is None:
            if mask is not None:
                raise InputError("action_mask is only for a run whose env.action_mask names a key of the info")
            return
        try:
            flat = flat_masks(action, mask, *axes) if axes else flat_mask(action, mask)
        except ValueError as error:
            raise InputError(f"{error}. Pass action_mask=info[{self.config.env.action_mask!r}]") from None
        self.spaces.layout.store({leaf: flat}, stored)

    def _state(self, state: np.ndarray | None, axes: tuple[int, ...]) -> torch.Tensor:
        """As [N, S]. It is the policy core's alone once `act` has gone without the value function's parts."""
        count, agent = math.prod(axes), self.agent
        if state is None:
            return agent.first_state(count)
        widths = [agent.state_width, agent.policy_tower.state_width] if self._value_only else [agent.state_width]
        if np.size(state) / count not in widths or np.shape(state)[: len(axes)] != axes:
            raise InputError(f"state should be None or what act last gave, and not of shape {np.shape(state)}")
        return torch.tensor(state, dtype=torch.float32).reshape(count, np.size(state) // count)


def _batch_axes(leaves: list[Leaf], observation: Any, state: Any, starts: Any) -> tuple[tuple[int, ...], np.ndarray]:
    """(N,) for a batch or () for one observation, and which of them begin an episode, [N] or [1]."""
    count = batch_size(leaves[0], observation) or 1
    if starts is None:  # one observation may have a spare axis of 1, so that alone makes no batch
        if count > 1 and state is not None:
            raise InputError("a batch with a state needs episode_start, or memory would cross into the next episode")
        return (count,) if count > 1 else (), np.zeros(count, bool)
    if (first := np.array(starts, bool)).ndim != 1 or not len(first) or 1 < count != len(first):
        raise InputError(f"episode_start should have one flag for each env of a batch, and not the shape {first.shape}")
    return first.shape, first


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
