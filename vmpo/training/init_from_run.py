"""`run.init_from`: a new run's initial weights, taken from another run."""

from torch import Tensor

from vmpo.config import Config
from vmpo.config.loading import KEYS, value_of
from vmpo.data.spaces import Spaces
from vmpo.envs.probe import probe
from vmpo.errors import InputError
from vmpo.learning.update import Update
from vmpo.networks.modes import own_modes
from vmpo.storage.checkpoints import Checkpoint
from vmpo.storage.reading import find_checkpoint
from vmpo.training.resume_rules import mismatches

_NETWORK_KEYS = [key for key in KEYS if key.startswith("policy.") and key not in ("policy.init", "policy.images")]
_VALUE_HEAD = "agent.value_head."


def source_of(config: Config) -> Checkpoint | None:
    """The checkpoint that `run.init_from` names, if any."""
    try:
        return find_checkpoint(config.run.init_from) if config.run.init_from else None
    except InputError as error:
        raise InputError(f"run.init_from: {error}") from None


@own_modes(learning=True)
def initial_state(config: Config, spaces: Spaces, source: Checkpoint) -> dict[str, Tensor]:
    """The agent of `source`, with new multipliers and optimisers."""
    name = config.run.init_from
    if source.spaces != spaces:
        raise InputError(f"run.init_from: {name} has other observation or action spaces than {config.env.title}")
    if config.policy.images and probe(config.env, config.policy.images) != spaces:
        raise InputError(f"run.init_from: {name} reads its observations otherwise. Leave policy.images out")
    if other := mismatches(config, source.config, _NETWORK_KEYS):
        needed = ", ".join(f"{key} = {value_of(source.config, key)!r}" for key in other)
        raise InputError(f"run.init_from: {name} has other networks. This run needs {needed} too")

    state = Update(source.spaces, config).state_dict()
    had, has = source.config.env.task_names, config.env.task_names
    for key, tensor in source.learner.items():
        if key.startswith(_VALUE_HEAD) and max(len(had), len(has)) > 1:  # a row for each task. New ones start afresh
            for task in set(had) & set(has):
                state[key][has.index(task)] = tensor[had.index(task)]
        elif key.startswith("agent."):
            state[key] = tensor
    return state
