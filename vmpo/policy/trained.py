"""A trained policy, loaded from a run."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from vmpo.data.checks import check_observation
from vmpo.data.spaces import Observations
from vmpo.errors import InputError
from vmpo.networks.agent import make_agent
from vmpo.networks.inputs import Inputs
from vmpo.storage.checkpoints import Checkpoint, Checkpoints
from vmpo.storage.remote import CHECKPOINTS, download, is_url


class Policy:
    """Takes raw observations and gives the policy's most likely action, ready for `env.step`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config, self.spaces = checkpoint.config, checkpoint.spaces
        self.env_steps = checkpoint.counters.env_steps
        self.agent = make_agent(self.spaces, self.config).requires_grad_(False)
        self.agent.load_arrays(checkpoint.weights().arrays)

    def act(self, observation: Any, state: np.ndarray | None = None) -> tuple[Any, np.ndarray | None]:
        """The action, and the state to pass with the next observation. A state of None starts an episode."""
        policy, after = self.agent.see(self._encode(observation), np.zeros(1, bool), self._state(state))
        action = self.spaces.action.decode(policy.most_likely().numpy())[0]
        return action, after[0].numpy() if self.agent.state_width else None

    def value(self, observation: Any, state: np.ndarray | None = None, task: str | None = None) -> float:
        """The expected discounted return, in the reward's units. With several `env.tasks`, name one."""
        index = self.config.env.task_index(task)
        vector, images = self._encode(observation)
        inputs = Inputs(
            torch.from_numpy(vector[None]),
            tuple(torch.from_numpy(image[None]) for image in images),
            torch.zeros(1, 1, dtype=torch.bool),
            self._state(state),
        )
        return self.agent.value_head.value(self.agent(inputs)[1], torch.tensor([[index]])).item()

    def _encode(self, observation: Any) -> Observations:
        encoded = self.spaces.empty(1)
        try:
            check_observation(self.spaces, observation)
        except (TypeError, ValueError) as error:
            raise InputError(f"this is not one observation of {self.config.env.title}: {error}") from None
        self.spaces.encode(observation, encoded)
        return encoded

    def _state(self, state: np.ndarray | None) -> torch.Tensor:
        if state is None:
            return torch.zeros(1, self.agent.state_width)
        if np.size(state) != self.agent.state_width:
            raise InputError(f"state should be None or what act last gave, and not of shape {np.shape(state)}")
        return torch.tensor(state, dtype=torch.float32).reshape(1, self.agent.state_width)


def load_policy(run_dir: str | Path, checkpoint: str = "newest") -> Policy:
    """Load from a run folder or its mirror's URL. `checkpoint` is "newest", "best", or a file's name or path."""
    if not is_url(run_dir):
        return Policy(_read(Path(run_dir).expanduser(), checkpoint, str(run_dir)))
    with TemporaryDirectory() as folder:
        download(str(run_dir), Path(folder), [CHECKPOINTS])
        return Policy(_read(Path(folder), checkpoint, str(run_dir)))


def _read(run: Path, which: str, name: str) -> Checkpoint:
    if run.is_file():
        return Checkpoint.read(run)
    if not run.is_dir():
        raise InputError(f"there is no run at {name}: no such folder")
    checkpoints = Checkpoints(run)
    if which == "newest":
        if newest := checkpoints.newest():
            return newest
        raise InputError(f"there is no checkpoint in {name}")
    path = checkpoints.best if which == "best" else checkpoints.folder / which
    if not path.is_file() and Path(which).name != which:
        path = Path(which).expanduser()
    if not path.is_file():
        held = ", ".join(sorted(each.name for each in checkpoints.folder.glob("*.pt"))) or "none"
        raise InputError(f"{name} has no checkpoint {which}. It has: {held}")
    return Checkpoint.read(path)
